apiVersion: 1
groups:
  - name: slothound
    folder: slothound
    interval: 10s
    rules:
      - uid: slothound-leaked-share
        title: Slots are leaking
        condition: over
        for: 0s
        noDataState: OK # no run, or no proven leak
        execErrState: Error
        dashboardUid: slothound-leaks
        panelId: 8
        labels:
          severity: warning
        annotations:
          summary: Cell {{ $labels.cell }} of run {{ $labels.run }} leaked {{ humanizePercentage $values.share.Value }} of its slot time in the last minute.
        data:
          - refId: leaked
            datasourceUid: slothound
            relativeTimeRange: {from: 60, to: 0}
            model:
              refId: leaked
              rawQuery: true
              resultFormat: time_series
              query: >-
                SELECT sum("leaked_s") / sum("slot_s") AS "leaked" FROM "cell_time"
                WHERE "simulated" = 'false' AND counted = true AND leak_proven = true AND $timeFilter
                GROUP BY "run", "cell"
          - refId: share
            datasourceUid: __expr__
            model: {refId: share, type: reduce, expression: leaked, reducer: last}
          - refId: over
            datasourceUid: __expr__
            model:
              refId: over
              type: threshold
              expression: share
              conditions:
                - evaluator: {type: gt, params: [0.02]}
