"""What is built on the generator. The routes choose among these."""
