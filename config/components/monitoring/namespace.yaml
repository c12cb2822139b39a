# This lets the namespace of an overlay reach the rule graft:installed.
namespace:
- {kind: PrometheusRule, path: spec/groups/rules/labels/namespace}
