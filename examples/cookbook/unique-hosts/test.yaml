# yaml-language-server: $schema=../../../config/test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- &shop
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: shop, namespace: shop}
  spec: {rules: [{host: shop.example}]}
cases:
- name: a free host is allowed
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: blog, namespace: press}
    spec:
      rules: [{host: blog.example}]
  want: {outcome: allow}
- name: a host of another namespace is refused
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: shop, namespace: press}
    spec:
      rules: [{host: shop.example}]
  want: {outcome: deny, message: has the host shop.example}
- name: an Ingress does not conflict with itself
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: shop, namespace: shop, labels: {a: b}}
    spec:
      rules: [{host: shop.example}]
  oldObject: *shop
  want: {outcome: allow}
