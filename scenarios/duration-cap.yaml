# What really caps how long a stream may hold a slot: llama-server's --timeout, or a proxy?
#
# Needs: a server that slothound launches (--model or --hf), and traefik on PATH. Outputs must last longer than the cap.
name: duration-cap
description: Does llama-server's --timeout cap a stream, and does Traefik's writeTimeout?
needs: {launch: true}
server: {parallel: 2, ctx_size: 16384}
proxy:
  command:
    - traefik
    - --entrypoints.llm.address=${host}:${port}
    - --entrypoints.llm.transport.respondingTimeouts.writeTimeout=${cap}
    - --providers.file.filename=${config}
    - --global.checknewversion=false
    - --global.sendanonymoususage=false
  config_name: routes.yaml
  config: |
    http:
      routers:
        llm: {rule: "PathPrefix(`/`)", service: llm}
      services:
        llm:
          loadBalancer:
            servers: [{url: "${upstream}"}]
  settings: {cap: 0s}
workload: {prompt_tokens: 128, output_tokens: 3000}
clients:
  chat: {kind: fast}
duration: 15s
drain: 5min
sweep:
  server.timeout: [2s, 600s]
  proxy.settings.cap: [0s, 3s] # 0s is no cap
