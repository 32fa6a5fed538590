"""Plans for Meltano projects, made from their files alone. Use `runfacts compile meltano FOLDER`."""

__all__: list[str] = []
