"""JupyterHub's configuration for a room. `coda-mini hub start` uses it, and its options override it."""

from coda_mini.workshop import course_copy, hub, lab

c = get_config()  # type: ignore[name-defined]  # noqa: F821  (JupyterHub provides it)

# Passwords cross this connection, so it starts on loopback. Setting `bind_url` instead would not do: --port alone
# would then open it to every interface.
c.JupyterHub.ip = "127.0.0.1"
c.JupyterHub.upgrade_db = True  # or a later JupyterHub would refuse to start on last term's database
c.Authenticator.allowed_groups = {hub.GROUP}

c.Spawner.notebook_dir = f"~/{course_copy.DEFAULT_FOLDER}"
c.Spawner.default_url = f"/lab/tree/{course_copy.FIRST_LESSON}"
c.Spawner.http_timeout = 120  # a whole room logs in at once
c.Spawner.environment = {"OMP_NUM_THREADS": "1", **lab.VARIABLES}  # or each learner's PyTorch would take every core
c.Spawner.args = [*lab.OPTIONS, "--LabApp.extension_manager=readonly"]
