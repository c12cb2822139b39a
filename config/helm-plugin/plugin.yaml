# graft adopt as a post-renderer for Helm 4. It needs graft on the PATH.
apiVersion: v1
type: postrenderer/v1
name: graft-adopt
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: graft
    args: [adopt]
