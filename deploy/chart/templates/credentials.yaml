{{- /* In one file, because a certificate that is made here exists only here. */}}
{{- $own := .Values.claimApi }}
{{- $name := print .Release.Name "-claim-api" }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $authority := b64enc $own.ca }}
{{- if not (or $own.secret (include "moorage.isEmbedded" .)) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $ca := genCA "moorage-ca" 3650 }}
{{- $server := genSignedCert "claim-api" (list "127.0.0.1") (list $host "localhost") 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "token" (randAlphaNum 43 | b64enc) }}
{{- $data = merge $data (dict "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key)) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata: {{- include "moorage.metadata" (list $ "claim-api") | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}

{{- $access := dict "users" $own.users }}
{{- if include "moorage.hasAgents" . }}
{{- $issuer := required "claimApi.nodeTokens.issuer is required" $own.nodeTokens.issuer }}
{{- $account := printf "%s/%s-node-agent" .Release.Namespace .Release.Name }}
{{- $tokens := dict "issuer" $issuer "audience" "moorage" "serviceAccount" $account }}
{{- /* Only kube-apiserver has the keys of an issuer like kubeadm's, and claim-api does not ask it. */}}
{{- $isPrivate := or (hasPrefix "https://kubernetes.default" $issuer) (not (hasPrefix "https://" $issuer)) }}
{{- if or $own.nodeTokens.jwks $isPrivate }}
{{- $why := printf "claimApi.nodeTokens.jwks is required, since %s publishes no keys" $issuer }}
{{- $_ := required $why $own.nodeTokens.jwks | mustFromJson | set $tokens "jwks" }}
{{- end }}
{{- $_ := set $access "nodeTokens" $tokens }}
---
# Not from claim-api's Secret: a node may read all of any Secret that its pods mount.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ "node-agent") | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: moorage
    contexts: [{name: moorage, context: {cluster: moorage, user: node}}]
    users: [{name: node, user: {tokenFile: token}}]
    clusters:
      - name: moorage
        cluster:
          server: https://{{ $host }}:7443
          certificate-authority-data: {{ required "claimApi.secret needs claimApi.ca" $authority }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "moorage.metadata" (list $ "access") | nindent 2 }}
data:
  access.yaml: {{ toYaml $access | b64enc }}
