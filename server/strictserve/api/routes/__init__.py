"""The routes, a group a module. Each has `routes(service)`. These are all there are: none of vLLM's is mounted."""
