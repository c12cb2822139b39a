{{/* The presets that are turned on, each with its values, as YAML. */}}
{{- define "graft.presets" -}}
{{- $on := dict }}
{{- range $name, $values := .Values.presets | default dict }}
{{- if kindIs "bool" $values }}{{ $values = dict "enabled" $values }}{{ end }}
{{- if ne (toString $values.enabled) "false" }}{{ $_ := set $on $name (merge (dict "enabled" true) $values) }}{{ end }}
{{- end }}
{{- toYaml $on }}
{{- end }}

{{/* The name of the mirror's pull secret. It is empty for a mirror with no login. */}}
{{- define "graft.mirrorSecret" -}}
{{- with (include "graft.presets" . | fromYaml).mirror }}{{ .pullSecret | default (empty .username | ternary "" "mirror-pull") }}{{ end }}
{{- end }}

{{/* Takes the context, a preset's name and one of its files. The schema keeps quotes and line breaks out of the values. */}}
{{- define "graft.presetFile" -}}
{{- $context := index . 0 }}{{ $name := index . 1 }}{{ $text := index . 2 }}
{{- with get (include "graft.presets" $context | fromYaml) $name }}
{{- if eq $name "tracing" }}
{{- $text = replace "registry.example/tracing-agent:1.0" (quote .image) $text }}
{{- else if eq $name "image-check" }}
{{- $ca := empty .caBundle | ternary "" (printf "\n    caBundle: %s" (toJson .caBundle)) }}
{{- $text = replace "https://scanner.corp.example/v1/check" (print (quote .url) $ca) $text }}
{{- if not .token }}{{ $text = replace "    tokenSecret: image-check\n" "" $text }}{{ end }}
{{- else if eq $name "mirror" }}
{{- $secret := include "graft.mirrorSecret" $context }}
{{- if not $secret }}{{ $text = regexReplaceAll "copies:.*\n|(?s:- name: pull-secret.*)" $text "" }}{{ end }}
{{- $text = $text | replace "mirror-pull" ($secret | default "mirror-pull") | replace "registry.example:5000" .registry }}
{{- else if eq $name "company-network" }}
{{- if hasKey . "namespaceSelector" }}{{ $text = replace "{matchLabels: {company-network: \"true\"}}" (toJson .namespaceSelector) $text }}{{ end }}
{{- $text = replace "fc00::/7" (prepend (.noProxy | default list) "fc00::/7" | join ",") $text }}
{{- $text = replace "http://proxy.corp.example:3128" .proxy $text }}
{{- end }}
{{- end }}
{{- $text }}
{{- end }}
