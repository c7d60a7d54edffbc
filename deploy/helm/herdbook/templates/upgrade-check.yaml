{{- /*
Refuses an upgrade that would take a right from a pool that this release manages. `helm template` cannot look up
objects; then the controller reports the same on the pool.
*/}}
{{- $isChecked := and .Release.IsUpgrade (eq .Values.mode "run") (dig "checkUpgrade" true .Values.rbac) }}
{{- if and $isChecked (.Capabilities.APIVersions.Has "herdbook.io/v1alpha1/HerdPool") }}
{{- $rbac := "rbac.authorization.k8s.io/v1" }}
{{- $prefix := printf "%s:%s:" .Release.Namespace (include "herdbook.name" .) }}
{{- $watched := include "herdbook.namespaces" . | fromJsonArray }}
{{- $watchedAll := lookup $rbac "ClusterRole" "" (print $prefix "pools") }}
{{- $losesNodes := and (not (dig "nodes" true .Values.rbac)) (lookup $rbac "ClusterRole" "" (print $prefix "nodes")) }}
{{- $losesTokens := and (not .Values.rbac.kubeadmToken) (lookup $rbac "Role" "kube-system" (print $prefix "tokens")) }}
{{- $hadVmRightsEverywhere := lookup $rbac "ClusterRole" "" (print $prefix "kubevirt") }}
{{- $droppedNamespaces := list }}
{{- $problems := list }}
{{- range (lookup "herdbook.io/v1alpha1" "HerdPool" "" "").items }}
  {{- $namespace := .metadata.namespace }}
  {{- $pool := printf "%s/%s" $namespace .metadata.name }}
  {{- if or $watchedAll (lookup $rbac "Role" $namespace (print $prefix "pools")) }}
    {{- if and $watched (not (has $namespace $watched)) }}
      {{- $droppedNamespaces = append $droppedNamespaces $namespace }}
      {{- $problems = append $problems (printf "%s would no longer be watched" $pool) }}
    {{- end }}
    {{- $kubevirt := dig "provider" "kubevirt" dict .spec }}
    {{- $vmNamespace := $kubevirt.namespace | default $namespace }}
    {{- $hadVmRights := or $hadVmRightsEverywhere (lookup $rbac "Role" $vmNamespace (print $prefix "kubevirt")) }}
    {{- $isGranted := or (empty $watched) (has $vmNamespace (concat $watched $.Values.rbac.vmNamespaces)) }}
    {{- if and $hadVmRights (ne $vmNamespace $namespace) (not $isGranted) (not $kubevirt.kubeconfigSecret) }}
      {{- $problems = append $problems (printf "%s needs %s in rbac.vmNamespaces" $pool $vmNamespace) }}
    {{- end }}
    {{- if and $losesNodes (not .spec.cluster) }}
      {{- $problems = append $problems (printf "%s needs rbac.nodes=true" $pool) }}
    {{- end }}
    {{- if and $losesTokens (not .spec.cluster) (dig "bootstrap" "kubeadmToken" false .spec) }}
      {{- $problems = append $problems (printf "%s needs rbac.kubeadmToken=true" $pool) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $droppedNamespaces }}
{{- $problems = append $problems (printf "set namespaces={%s} or allNamespaces=true" (concat $watched . | uniq | join ",")) }}
{{- end }}
{{- with $problems }}
{{- fail (printf "this upgrade would stop managing pools: %s. To upgrade regardless, set rbac.checkUpgrade=false" (join "; " .)) }}
{{- end }}
{{- end }}
