{{- $v := .Values }}
{{- $name := include "sakia.name" . }}
{{- $selector := include "sakia.selector" (list . "broker") }}
# To bootstrap from, and for the status page and the schema registry.
apiVersion: v1
kind: Service
metadata:
  {{- include "sakia.metadata" (list . "broker" "") | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka, appProtocol: tcp}
    - {name: http, port: 9090, targetPort: http}
    {{- if $v.registry.enabled }}
    - {name: registry, port: 8081, targetPort: registry}
    {{- end }}
---
# Gives each broker its name.
apiVersion: v1
kind: Service
metadata:
  {{- include "sakia.metadata" (list . "broker" "-brokers") | nindent 2 }}
spec:
  clusterIP: None
  # Clients hear of a broker as soon as it joins, which is before its probe passes.
  publishNotReadyAddresses: true
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka, appProtocol: tcp}
{{- if eq $v.external.type "loadBalancer" }}
{{- /* A load balancer takes minutes to make, so each broker that autoscaling may add has one already. */}}
{{- $suffixes := list "" }}
{{- range $v.autoscaling.enabled | ternary $v.autoscaling.maxReplicas $v.replicas | int | until }}
{{- $suffixes = append $suffixes (printf "-%d" .) }}
{{- end }}
{{- range $suffix := $suffixes }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sakia.metadata" (list $ "broker" (printf "%s-external" $suffix)) | nindent 2 }}
  {{- $hostname := printf "%s%s.%s" $name $suffix $v.external.domain }}
  annotations: {{ merge (dict "external-dns.alpha.kubernetes.io/hostname" $hostname) $v.external.annotations | toJson }}
spec:
  type: LoadBalancer
  # Keeps the client's address, for ACLs and the audit trail, and adds no hop between zones.
  externalTrafficPolicy: Local
  {{- with $v.external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  publishNotReadyAddresses: {{ ne $suffix "" }}
  selector:
    {{- $selector | nindent 4 }}
    {{- if $suffix }}
    statefulset.kubernetes.io/pod-name: {{ $name }}{{ $suffix }}
    {{- end }}
  ports:
    - {name: external, port: 9094, targetPort: external}
    {{- if and $v.registry.enabled (not $suffix) }}
    - {name: registry, port: 8081, targetPort: registry}
    {{- end }}
{{- end }}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sakia.metadata" (list . "broker" "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9092}, {port: 9090}, {port: 9094}{{ if $v.registry.enabled }}, {port: 8081}{{ end }}]
    # Of any release, since there may be one for each zone.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sakia, app.kubernetes.io/component: broker}
      ports: [{port: 9093}, {port: 7447}]
{{- end }}
