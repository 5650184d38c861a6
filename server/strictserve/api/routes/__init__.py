"""The routes, a group a module. Each has `routes(services)`. These are all there are: none of vLLM's is mounted."""
