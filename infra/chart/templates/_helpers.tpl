{{- define "sakia.name" -}}
{{ contains "sakia" .Release.Name | ternary .Release.Name (printf "%s-sakia" .Release.Name) }}
{{- end }}

{{/* Takes a list: the root, and the component. */}}
{{- define "sakia.selector" -}}
app.kubernetes.io/name: sakia
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sakia.labels" -}}
{{ include "sakia.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a list: the root, the component, and a suffix for the name. */}}
{{- define "sakia.metadata" -}}
name: {{ include "sakia.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "sakia.labels" (initial .) | nindent 2 }}
{{- end }}

{{/* The Secrets that guard the HTTP and Zenoh ports, if any: those given, or those of ports.yaml. */}}
{{- define "sakia.tokenSecret" -}}
{{ .Values.http.tokenSecret | default (and .Values.tls.secret (printf "%s-http-token" (include "sakia.name" .))) }}
{{- end }}

{{- define "sakia.zenohTlsSecret" -}}
{{ .Values.zenoh.tlsSecret | default (and .Values.tls.secret (printf "%s-zenoh-tls" (include "sakia.name" .))) }}
{{- end }}

{{/* Kubernetes expands $(NAME) in arguments and variables. This keeps a value as it was written. */}}
{{- define "sakia.literal" -}}
{{ and (kindIs "float64" .) (eq (floor .) .) | ternary (int64 .) . | toString | replace "$" "$$" }}
{{- end }}

{{/* Takes a list: the root, and the variable that holds an IP address. */}}
{{- define "sakia.host" -}}
{{ printf (eq (first .).Values.ipFamily "IPv6" | ternary "[$(%s)]" "$(%s)") (last .) }}
{{- end }}

{{- define "sakia.podMetadata" -}}
labels:
  {{- merge (include "sakia.labels" . | fromYaml) (first .).Values.podLabels | toYaml | nindent 2 }}
{{- with (first .).Values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What the pods of brokers, of the verify job and of the export share. */}}
{{- define "sakia.pod" -}}
# Workload identity mounts a token of its own.
automountServiceAccountToken: false
# A Service whose name begins with "sakia" would make SAKIA_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "sakia.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The store is a variable, so that `kubectl exec ... sakia inspect` finds it too. */}}
{{- define "sakia.storeEnv" -}}
{{- $store := .Values.store }}
{{- $variables := dict "SAKIA_STORE" $store.url "AWS_REGION" $store.region "AWS_ENDPOINT_URL_S3" $store.endpoint }}
{{- $_ := set $variables "AWS_CA_BUNDLE" ($store.caSecret | empty | ternary "" "/etc/sakia/store-ca/ca.crt") }}
{{- $_ := set $variables "AWS_EC2_METADATA_DISABLED" ($store.nodeRole | ternary "" "true") }}
{{- if .Values.wal.profileSecret }}
{{- $_ := merge $variables (dict "SAKIA_WAL_PROFILE" "wal" "AWS_CONFIG_FILE" "/etc/sakia/wal/config") }}
{{- end }}
{{- range $name, $value := $variables }}
{{- if $value }}
- {name: {{ $name }}, value: {{ include "sakia.literal" $value | quote }}}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* These two take a list: the root, and a dict from a folder of /etc/sakia to the Secret that goes there, if any. */}}
{{- define "sakia.volumes" -}}
{{- range $folder, $secret := last . }}
{{- if $secret }}
- {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}} # 0440
{{- end }}
{{- end }}
{{- range (first .).Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "sakia.mounts" -}}
{{- range $folder, $secret := last . }}
{{- if $secret }}
- {name: {{ $folder }}, mountPath: /etc/sakia/{{ $folder }}, readOnly: true}
{{- end }}
{{- end }}
{{- range (first .).Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}
