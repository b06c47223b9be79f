title: Moorage
uid: moorage
schemaVersion: 39
time: {from: now-6h, to: now}
templating:
  list:
    - {name: source, type: datasource, query: prometheus}
    - name: cell
      type: query
      datasource: &source {type: prometheus, uid: $source}
      query: label_values(moorage_leading, cell)
      refresh: 1
    - name: resource
      label: resource of queues
      type: query
      datasource: *source
      query: label_values(moorage_queue_used{cell="$cell"}, resource)
      refresh: 2
panels:
  - title: Pods placed a second, by alignment
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops, min: 0}}
    targets:
      - refId: A
        expr: sum by (aligned) (rate(moorage_placements_total{cell="$cell"}[$__rate_interval]))
        legendFormat: "{{aligned}}"
  - title: Waiting pods, by cause
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: none, min: 0}}
    targets:
      - refId: A
        expr: sum by (cause) (moorage_waiting_pods{cell="$cell"})
        legendFormat: "{{cause}}"
  - title: Devices that stand free while pods wait
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: none, min: 0}}
    targets:
      - refId: A
        expr: sum(moorage_stranded_devices{cell="$cell"})
        legendFormat: "devices"
  - title: Time to decide, p99
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (action, le) (rate(moorage_decision_seconds_bucket{cell="$cell"}[$__rate_interval])))
        legendFormat: "{{action}}"
  - title: How long inputs wait for the allocator
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        expr: moorage_input_lag_seconds{cell="$cell"} and moorage_leading == 1
        legendFormat: "{{pod}}"
  - title: Inputs that were refused
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops, min: 0}}
    targets:
      - refId: A
        expr: sum by (fault) (rate(moorage_bad_inputs_total{cell="$cell"}[$__rate_interval]))
        legendFormat: "{{fault}}"
  - title: Time to answer kube-scheduler, p99
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (verb, le) (rate(moorage_extender_verb_seconds_bucket{cell="$cell"}[$__rate_interval])))
        legendFormat: "{{verb}}"
  - title: Pods evicted
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops, min: 0}}
    targets:
      - refId: A
        expr: sum(rate(moorage_extender_evictions_total{cell="$cell"}[$__rate_interval]))
        legendFormat: "evictions"
  - title: Assignments undone
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops, min: 0}}
    targets:
      - refId: A
        expr: sum(rate(moorage_extender_binds_undone_total{cell="$cell"}[$__rate_interval]))
        legendFormat: "undone"
  - title: Requests to claim-api, by status
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        expr: sum by (code) (rate(moorage_api_request_seconds_count{cell="$cell"}[$__rate_interval]))
        legendFormat: "{{code}}"
  - title: From a decision until it is readable
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        expr: max(moorage_projection_lag_seconds{cell="$cell"})
        legendFormat: "lag"
  - title: Memory of the largest replica
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: bytes, min: 0}}
    targets:
      - refId: A
        expr: max by (container) (process_resident_memory_bytes{cell="$cell"})
        legendFormat: "{{container}}"
  - title: Use, share and guarantee, by queue
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 32, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (queue) (moorage_queue_used{cell="$cell", resource="$resource"})
        legendFormat: "{{queue}} used"
      - refId: B
        expr: sum by (queue) (moorage_queue_share{cell="$cell", resource="$resource"})
        legendFormat: "{{queue}} share"
      - refId: C
        expr: sum by (queue) (moorage_queue_guarantee{cell="$cell", resource="$resource"})
        legendFormat: "{{queue}} guarantee"
  - title: Borrowed, by queue
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 32, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (queue) (moorage_queue_borrowed{cell="$cell", resource="$resource"})
        legendFormat: "{{queue}} borrowed"
  - title: Asked for by waiting pods, by queue
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 32, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        expr: sum by (queue) (moorage_queue_waiting{cell="$cell", resource="$resource"})
        legendFormat: "{{queue}} waiting"
