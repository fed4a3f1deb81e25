"""From facts to a Deployment, or to a refusal."""
