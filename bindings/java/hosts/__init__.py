"""Other people's Java programs under the agent, for bindings/java/run-hosts."""
