"""The controller: it keeps a KubeAI Model in step with each of ours."""
