{{- if include "graft.enabled" . }}
{{- /* What the schema cannot say. This renders nothing. */ -}}

{{- /* Beyond 46 characters, a Pod's name no longer tells Graft its ReplicaSet. */ -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,44}[a-z0-9])?$" .Release.Name) }}
{{- fail "the release's name must start with a letter, and have at most 46 letters, digits and dashes" }}
{{- end }}

{{- with .Values.ports }}
{{- if ne (list (int .webhook) (int .probes) (int .metrics) | uniq | len) 3 }}
{{- fail "the three ports must differ" }}
{{- end }}
{{- end }}

{{- with .Values.certificates }}
{{- if and .externalSecret (or .caLifetime .certLifetime) }}
{{- fail "with certificates.externalSecret Graft issues nothing, so caLifetime and certLifetime cannot apply" }}
{{- end }}
{{- end }}

{{- with .Values.autoscaling }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- fail "autoscaling.minReplicas must not be above maxReplicas" }}
{{- end }}
{{- end }}

{{- if and (lt (int .Values.terminationGracePeriodSeconds) 25) (not (contains "--drain-timeout" (join " " .Values.extraArgs))) }}
{{- fail "a terminationGracePeriodSeconds below 25 would cut the drain short; lower --drain-timeout in extraArgs too" }}
{{- end }}

{{- with include "graft.presets" . | fromYaml }}
{{- if and .lineage (get . "lineage-flux") }}
{{- fail "presets.lineage and presets.lineage-flux write the same labels; choose one" }}
{{- end }}
{{- end }}

{{- range $name, $policy := .Values.policies }}
{{- if regexMatch "(?m)^kind: *ConfigMap" (kindIs "string" $policy | ternary $policy (toYaml $policy)) }}
{{- fail (printf "policies.%s is a ConfigMap; give the policy file inside it" $name) }}
{{- end }}
{{- end }}
{{- end }}
