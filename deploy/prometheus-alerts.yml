# Alerts on the metrics of `slothound watch --prometheus-port`. Name this file under rule_files in prometheus.yml.
groups:
  - name: slothound
    rules:
      # A leak episode exists only once it is proven, so any one is an alarm.
      - alert: SlothoundLeak
        expr: slothound_episode_recent_seconds{kind="leak"}
        labels: {severity: warning}
        annotations:
          summary: The server works on for {{ or $labels.client "a client" }}, which has hung up.
          description: Run `slothound report` on the watch's folder for the cost and the cure.

      - alert: SlothoundFreeze
        expr: slothound_episode_recent_seconds{kind="freeze"} >= 5
        labels: {severity: warning}
        annotations:
          summary: Streams stood still for {{ printf "%.0f" $value }} s during a prompt from {{ or $labels.client "a client" }}.
          description: Shorten that client's prompts, or find a better batch size with `slothound tune`.

      # The second half is for a server that names no slots.
      - alert: SlothoundSaturated
        expr: >-
          rate(slothound_full_seconds_total[10m]) > 0.9
          or (slothound_requests_queued > 0 and min_over_time(slothound_requests_queued[10m]) > 0
              and slothound_requests_queued offset 10m > 0)
        labels: {severity: warning}
        annotations:
          summary: The server has had no slot to spare for 10 minutes.
          description: Rule out a leak first. Then `slothound run capacity` finds how many users fit.

      - alert: SlothoundWedged
        expr: slothound_episode_ongoing{kind="wedged"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The server makes no progress, though /health may be green.
          description: Keep its log, and restart it.

      # Silence from the rules above is good news only while this one is silent too.
      - alert: SlothoundNotWatching
        expr: >-
          (up == 0 and on (job, instance) last_over_time(slothound_watch_info[1d]))
          or time() - slothound_watch_updated_timestamp_seconds > 120
          or rate(slothound_unobserved_seconds_total[5m]) > 0.5
          or slothound_watch_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watch is not running, cannot see the server, or cannot write its folder.
          description: Its log says which. Until that is mended, other alerts may be missed.
