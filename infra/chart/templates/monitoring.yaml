{{- $monitoring := .Values.monitoring }}
{{- $metadata := include "sakia.metadata" (list . "monitoring" "") | fromYaml }}
{{- $_ := merge $metadata.labels $monitoring.labels }}
{{- $job := $monitoring.job | default (printf "%s/%s" .Release.Namespace .Release.Name) }}
{{- if $monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sakia.selector" (list . "broker") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      {{- with include "sakia.tokenSecret" . }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
      relabelings:
        - targetLabel: job
          replacement: {{ quote $job }}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
        {{- if eq .Values.zone.from "node" }}
        - {targetLabel: zone, sourceLabels: [__meta_kubernetes_pod_label_topology_kubernetes_io_zone]}
        {{- else if eq .Values.zone.from "fixed" }}
        - {targetLabel: zone, replacement: {{ quote .Values.zone.name }}}
        {{- end }}
{{- if .Values.export.enabled }}
---
# The rules take any target of the cluster's job, and any with sakia_build_info, for a broker. So the export has neither.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "sakia.metadata" (list . "export" "-export") | fromYaml) $metadata | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sakia.selector" (list . "export") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: 15s
      {{- with include "sakia.tokenSecret" . }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
      relabelings:
        - {targetLabel: job, replacement: {{ printf "%s/export/%s" $job .Release.Name | quote }}}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
      metricRelabelings:
        - {action: keep, sourceLabels: [__name__], regex: sakia_export_.*}
{{- end }}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sakia.metadata" (list . "monitoring" "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  sakia.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
