"""An auth manager under which the user `viewer` may see the DAG `kinds` and no other."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class OneDagAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **others):
        allowed = user.username != "viewer" or (details is not None and details.id == "kinds")
        return allowed and super().is_authorized_dag(user=user, details=details, **others)
