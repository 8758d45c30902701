{{- if .Values.export.enabled }}
{{- $v := .Values }}
{{- $export := $v.export }}
{{- $metadata := include "sakia.metadata" (list . "export" "-export") }}
{{- $selector := include "sakia.selector" (list . "export") }}
{{- $any := eq $v.ipFamily "IPv6" | ternary "[::]" "0.0.0.0" }}
{{- $token := include "sakia.tokenSecret" . }}
{{- $catalog := $export.catalogTokenSecret }}
{{- $secrets := list . (dict "store-ca" $v.store.caSecret "wal" $export.profileSecret "http" $token "catalog" $catalog) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  # Two exports may write to one target, so the old pod stays until the new one has shown that it does not exit at once.
  minReadySeconds: 30
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- include "sakia.podMetadata" (list . "export") | nindent 6 }}
    spec:
      {{- include "sakia.pod" . | nindent 6 }}
      serviceAccountName: {{ include "sakia.name" . }}-export
      containers:
        - name: export
          {{- include "sakia.container" . | nindent 10 }}
          args:
            - export
            - --follow
            {{- $flags := dict "into" $export.into "into-profile" $export.intoProfile "topic" (join "," $export.topics) "interval" $export.interval }}
            {{- $_ := merge $flags (dict "format" $export.format "key-format" $export.keyFormat "value-format" $export.valueFormat) }}
            {{- range $flag, $value := $flags }}
            {{- if $value }}
            - {{ include "sakia.literal" $value | printf "--%s=%s" $flag | quote }}
            {{- end }}
            {{- end }}
            - "--metrics-listen={{ $any }}:9090"
            {{- if $token }}
            - --http-token-file=/etc/sakia/http/token
            {{- end }}
            {{- if $catalog }}
            - "--catalog-listen={{ $any }}:8181"
            - --catalog-token-file=/etc/sakia/catalog/token
            {{- end }}
            {{- range $export.args }}
            - {{ include "sakia.literal" . | quote }}
            {{- end }}
          env:
            {{- if and $export.profileSecret (not $v.wal.profileSecret) }}
            - {name: AWS_CONFIG_FILE, value: /etc/sakia/wal/config}
            {{- end }}
            {{- include "sakia.storeEnv" . | indent 12 }}
          {{- with $export.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 9090}
            {{- if $catalog }}
            - {name: catalog, containerPort: 8181}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson $export.resources }}
          volumeMounts:
            {{- include "sakia.mounts" $secrets | indent 12 }}
      volumes:
        {{- include "sakia.volumes" $secrets | indent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {{ toJson $export.serviceAccount.annotations }}
{{- if $catalog }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: catalog, port: 8181, targetPort: catalog}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9090}{{ if $catalog }}, {port: 8181}{{ end }}]
{{- end }}
{{- end }}
