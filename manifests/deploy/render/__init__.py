"""From settings to objects. kustomize joins an example, an overlay and components; the rest is set here."""
