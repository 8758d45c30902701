{{/* A size of Kubernetes or of Sakia, in bytes. */}}
{{- define "sakia.bytes" -}}
{{- $size := kindIs "string" . | ternary . (int64 .) | toString | lower | nospace | trimSuffix "b" }}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 }}
{{- mulf (regexFind "^[0-9.]+" $size) (get $units (regexFind "[a-z]*$" $size)) | int64 }}
{{- end }}

{{- define "sakia.walChecks" -}}
{{- $v := .Values }}
{{- $folder := printf "%s/" (trimSuffix "/" $v.wal.url) }}
{{- if hasPrefix "/" $v.wal.url }}
{{- if or $v.autoscaling.enabled (gt (int $v.replicas) 1) }}
{{- fail "a directory in wal.url is for one broker: set replicas=1 with no autoscaling, or give s3://bucket/prefix" }}
{{- end }}
{{- $isKept := false }}
{{- range $mount := $v.extraVolumeMounts }}
{{- range $v.extraVolumes }}
{{- if and .persistentVolumeClaim (eq .name $mount.name) (hasPrefix (printf "%s/" (clean $mount.mountPath)) $folder) }}
{{- $isKept = true }}
{{- end }}
{{- end }}
{{- end }}
{{- if not $isKept }}
{{- fail "the directory in wal.url would be lost with its pod: mount a persistentVolumeClaim there, in extraVolumes and extraVolumeMounts" }}
{{- end }}
{{- else if not (regexMatch "^(s3://[^/\\s]+(/.*)?)?$" $v.wal.url) }}
{{- fail "set wal.url to s3://bucket/prefix, or to a directory's full path" }}
{{- else if not $v.wal.profileSecret }}
{{- if eq $folder (printf "%s/" (trimSuffix "/" $v.store.url)) }}
{{- fail "wal.url is store.url: leave it empty to keep the WAL there" }}
{{- end }}
{{- if regexMatch "^s3://[^/]+--x-s3/" $folder }}
{{- if $v.store.endpoint }}
{{- fail "the directory bucket in wal.url would be sought at store.endpoint: set wal.profileSecret" }}
{{- end }}
{{- if contains "alias/" (get $v.settings "sse-kms-key") }}
{{- fail "the directory bucket in wal.url takes no alias: set settings.sse-kms-key to the key's id or ARN" }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $v.verify.enabled (ne (empty $v.wal.profileSecret) (empty $v.verify.walProfileSecret)) }}
{{- fail "wal.profileSecret and verify.walProfileSecret go together; the second is best one that can only read" }}
{{- end }}
{{- end }}

{{- define "sakia.exportChecks" -}}
{{- $v := .Values }}
{{- $export := $v.export }}
{{- if not (regexMatch "^s3://[^/\\s]+(/.*)?$" $export.into) }}
{{- fail "set export.into to s3://bucket/prefix" }}
{{- end }}
{{- $into := printf "%s/" (trimSuffix "/" $export.into) }}
{{- $store := printf "%s/" (trimSuffix "/" $v.store.url) }}
{{- if and (not $export.intoProfile) (or (hasPrefix $into $store) (hasPrefix $store $into)) }}
{{- fail "export.into and store.url overlap: give the export a bucket or a prefix of its own" }}
{{- end }}
{{- if not $export.topics }}
{{- fail "set export.topics to the topics to export" }}
{{- end }}
{{- if ne $export.format "iceberg" }}
{{- if $export.catalogTokenSecret }}
{{- fail "export.catalogTokenSecret needs export.format=iceberg" }}
{{- end }}
{{- with join " " $export.args | regexFind "--(partition-by|keep-snapshots)" }}
{{- fail (printf "%s in export.args needs export.format=iceberg" .) }}
{{- end }}
{{- end }}
{{- $hasProfiles := or $v.wal.profileSecret $export.intoProfile }}
{{- if and $hasProfiles (not $export.profileSecret) }}
{{- fail "with wal.profileSecret or export.intoProfile, set export.profileSecret to a Secret that holds the export's AWS profiles" }}
{{- end }}
{{- if and $export.profileSecret (not $hasProfiles) }}
{{- fail "export.profileSecret has no effect without wal.profileSecret or export.intoProfile" }}
{{- end }}
{{- end }}

{{/* Slips that the schema cannot see, or for which it could not say what to do. */}}
{{- define "sakia.checks" -}}
{{- $v := .Values }}
{{- if not $v.image.repository }}
{{- fail "set image.repository to where you pushed the image of infra/Dockerfile" }}
{{- end }}
{{- if not (regexMatch "^s3://[^/\\s]+(/.*)?$" $v.store.url) }}
{{- fail "set store.url to s3://bucket/prefix: any other store would be lost with its pod" }}
{{- end }}
{{- include "sakia.walChecks" . }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,44}$" (include "sakia.name" .)) }}
{{- fail "the release's name must begin with a letter, have no dot, and be at most 45 characters with \"-sakia\"" }}
{{- end }}
{{- if and (eq $v.zone.from "node") (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "before 1.35 Kubernetes does not tell a pod its zone: install a release for each zone with zone.from=fixed and zone.name, or set zone.from=none" }}
{{- end }}
{{- if eq (eq $v.zone.from "fixed") (empty $v.zone.name) }}
{{- fail "zone.name and zone.from=fixed go together" }}
{{- end }}
{{- if and (eq $v.auth.mode "sasl") (not $v.auth.passwordSecret) (not (get $v.settings "oauth-jwks-url")) }}
{{- fail "auth.mode=sasl needs auth.passwordSecret or settings.oauth-jwks-url, or nobody could log in" }}
{{- end }}
{{- if and $v.auth.passwordSecret (ne $v.auth.mode "sasl") }}
{{- fail "auth.passwordSecret has no effect without auth.mode=sasl" }}
{{- end }}
{{- if and (eq $v.auth.mode "mtls") (not (and $v.tls.secret $v.tls.clientCaSecret)) }}
{{- fail "auth.mode=mtls needs tls.secret and tls.clientCaSecret" }}
{{- end }}
{{- if and (eq $v.auth.mode "mtls") (not (contains "=" (join "" $v.auth.superusers))) }}
{{- fail "under auth.mode=mtls a user is a certificate's subject: set auth.superusers, as in [CN=admin]" }}
{{- end }}
{{- if and $v.tls.clientCaSecret (ne $v.auth.mode "mtls") }}
{{- fail "tls.clientCaSecret has no effect without auth.mode=mtls" }}
{{- end }}
{{- if and (or $v.zenoh.tlsSecret $v.zenoh.config) (not $v.tls.secret) }}
{{- fail "zenoh.tlsSecret and zenoh.config have no effect without tls.secret" }}
{{- end }}
{{- if and $v.tls.secret (get $v.settings "zenoh-config") }}
{{- fail "with tls.secret the chart writes Zenoh's configuration: move what settings.zenoh-config holds to zenoh.config" }}
{{- end }}
{{- if and $v.tls.secret (eq $v.zone.from "fixed") (not $v.zenoh.tlsSecret) }}
{{- fail "the releases of all zones must trust one authority on the Zenoh port: set zenoh.tlsSecret in each" }}
{{- end }}
{{- if and (ne $v.external.type "none") (not $v.external.insecure) (or (eq $v.auth.mode "none") (not $v.tls.secret)) }}
{{- fail "an external listener needs auth.mode and tls.secret; on a network that you trust, set external.insecure=true" }}
{{- end }}
{{- if eq (eq $v.external.type "loadBalancer") (empty $v.external.domain) }}
{{- fail "external.domain and external.type=loadBalancer go together" }}
{{- end }}
{{- if and $v.external.sourceRanges (ne $v.external.type "loadBalancer") }}
{{- fail "external.sourceRanges has no effect without external.type=loadBalancer" }}
{{- end }}
{{- if and $v.registry.enabled $v.registry.url }}
{{- fail "brokers validate against one registry: set registry.enabled for their own, or registry.url for another" }}
{{- end }}
{{- if and $v.registry.configSecret (not $v.registry.url) }}
{{- fail "registry.configSecret has no effect without registry.url" }}
{{- end }}
{{- if regexMatch "://[^/]*@" $v.registry.url }}
{{- fail "whoever may list pods could read the login in registry.url: move it to registry.configSecret" }}
{{- end }}
{{- $identity := or $v.store.credentialsSecret (hasKey $v.serviceAccount.annotations "eks.amazonaws.com/role-arn") }}
{{- if $v.verify.enabled }}
{{- if and $identity (not $v.verify.credentialsSecret) (not $v.verify.serviceAccount.annotations) }}
{{- fail "the verify job does not get the brokers' identity: set verify.credentialsSecret or verify.serviceAccount.annotations, best to one that can only read" }}
{{- end }}
{{- end }}
{{- if $v.export.enabled }}
{{- include "sakia.exportChecks" . }}
{{- if and $identity (not $v.export.credentialsSecret) (not $v.export.serviceAccount.annotations) }}
{{- fail "the export does not get the brokers' identity: set export.credentialsSecret or export.serviceAccount.annotations, to one that reads the store and writes the target" }}
{{- end }}
{{- end }}
{{- if $v.autoscaling.enabled }}
{{- if gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if not (dig "requests" "cpu" "" $v.resources) }}
{{- fail "autoscaling needs resources.requests.cpu" }}
{{- end }}
{{- end }}
{{- with dig "limits" "memory" "" $v.resources }}
{{- $budget := $v.settings.memory | default "512MiB" }}
{{- if lt (include "sakia.bytes" . | mul 2) (include "sakia.bytes" $budget | mul 3) }}
{{- fail (printf "resources.limits.memory (%v) must be at least one and a half times settings.memory (%v)" . $budget) }}
{{- end }}
{{- end }}
{{- end }}
