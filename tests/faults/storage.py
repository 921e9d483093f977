"""The object store of a round, and the promises about what it holds."""

from tests.faults.history import require
from tests.faults.proxy import Proxy
from tests.support.seaweed import Seaweed
from tests.support.waiting import wait_for

_GRACE = "2s"


class Storage:
    """The roles reach it through a proxy, and the checks directly."""

    def __init__(self, folder):
        self.server = Seaweed(folder)
        self.proxy = Proxy(self.server.port)
        self._url = self.server.new_url()
        self.settings = f'storage.url = "{self._url}"\nstorage.grace = "{_GRACE}"\n'
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.proxy.port}"}
        self.environment = self.server.environment | endpoint

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.proxy.close()
        self.server.kill()

    def folder(self, store_id):
        return self.server.objects(f"{self._url}/{store_id}")


class Inventory:
    """Compares the store's folder in the bucket with its database."""

    def __init__(self, cluster):
        self._cluster = cluster
        [(store_id,)] = cluster.query("SELECT id FROM store")
        self._folder = cluster.storage.folder(store_id)
        self._seen = set()
        self._deleted = set()

    def check_so_far(self):
        """No name is used twice, so one that stands before and after a listing stood throughout."""
        named, held = self._named(), self._held()
        lost = (named & self._named()) - held
        require(not lost, "no object in use is deleted", lost)
        self._seen |= held
        self._deleted |= self._seen - held

    def check_at_rest(self):
        """Gives the counts, which are of what listings showed while faults struck."""
        try:
            wait_for(lambda: not self._strays(), "the bucket to hold what the store names")
        except AssertionError:
            require(False, "the bucket holds just what the store names", self._strays())
        counts = {
            "objects written": len(self._seen),
            "objects deleted": len(self._deleted),
            "objects left and verified": len(self._named()),
        }
        require(all(counts.values()), "a round covers what it claims to", counts)
        self._check_that_verify_reads()
        return counts

    def _check_that_verify_reads(self):
        """Its passing would say nothing if it had looked only at the database."""
        cluster, name = self._cluster, min(self._named())
        data = bytes(self._folder.get(name).bytes())
        self._folder.put(name, bytes([data[0] ^ 1]) + data[1:])
        verify = cluster.command("verify-changed", "verify", "--project", cluster.project)
        is_noticed = verify.wait() != 0 and f"{name} has changed" in verify.log
        self._folder.put(name, data)
        require(is_noticed, "verify reads the objects", verify.log)

    def _strays(self):
        spent = {name for (name,) in self._cluster.query("SELECT name FROM spent_objects")}
        return (self._held() ^ self._named()) | spent

    def _named(self):
        return {name for (name,) in self._cluster.query("SELECT name FROM objects")}

    def _held(self):
        paths = (each["path"] for page in self._folder.list() for each in page)
        return {path for path in paths if not path.startswith("writers/")}
