groups:
  - name: moorage-CELL
    rules:
      - alert: MoorageHasNoLeader
        expr: (sum(moorage_leading{cell="CELL"}) or vector(0)) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No allocator leads, or several think that they do, so nothing is placed.
      - alert: MoorageDecisionIsStuck
        expr: moorage_slow_decision{cell="CELL"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: One decision holds up all others. The allocator's log names its input.
      - alert: MoorageAllocatorIsBehind
        expr: moorage_input_lag_seconds{cell="CELL"} > 5 and moorage_leading == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Inputs wait over 5 s for the allocator.
      - alert: MoorageRefusesInputs
        expr: increase(moorage_bad_inputs_total{cell="CELL"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Inputs could not be read or decided. The allocator's log names them.
      - alert: MoorageCannotJudgePods
        expr: moorage_waiting_pods{cell="CELL", cause=~"undecided|selector"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods wait because a selector fails, or a search ran out of steps.
      - alert: MoorageReadModelsAreBehind
        expr: moorage_projection_lag_seconds{cell="CELL"} > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Decisions take over 5 s to show in claim-api.
      - alert: MoorageApiFails
        expr: sum(rate(moorage_api_request_seconds_count{cell="CELL", code=~"503|504"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: claim-api keeps answering that a store or the allocator is away.
      - alert: MoorageThrottlesNodes
        expr: >-
          rate(apiserver_flowcontrol_rejected_requests_total{cell="CELL", priority_level="node-high"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: claim-api turns away the requests of nodes, so pods start late.
      - alert: MoorageHasNoExtender
        expr: (sum(moorage_extender_in_charge{cell="CELL"}) or vector(0)) != 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No extender is in charge, or several are, so no pod is bound.
      - alert: MoorageDeviceIsHeldTwice
        expr: increase(moorage_extender_device_conflicts_total{cell="CELL"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Another scheduler has given out a device that was held.
      - alert: MoorageNodeHasNoTopology
        expr: moorage_topology_usable{cell="CELL", container="node-agent"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent cannot read its machine's topology.
