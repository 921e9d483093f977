"""What is left of uploads and deleted threads. No route shows it, so this reads the database."""

from tests.faults.history import require
from tests.support.steps import sha256
from tests.support.waiting import PATIENCE, wait_for

_IDLE_SECONDS = 300
_DAY = 86_400
_UNNAMED = """SELECT lower(hex(hash)) FROM blobs b WHERE id NOT IN (
    SELECT blob FROM versions WHERE blob NOT NULL UNION SELECT blob FROM refs
    UNION SELECT blob FROM held_files WHERE blob NOT NULL
    UNION SELECT blob FROM chunks JOIN blobs USING (manifest))"""
_UNNAMED_OBJECTS = """SELECT name FROM objects
    WHERE id NOT IN (SELECT object FROM object_chunks JOIN blobs USING (manifest))"""


class Remains:
    """The clients must have stopped."""

    def __init__(self, cluster, transfers, patience=PATIENCE):
        self._cluster = cluster
        self._transfers = transfers
        self._patience = patience

    def checks(self):
        """In this order, since the second lets a day pass."""
        return self._survivors, self._uploads, self._content, self._survivors

    def check_undisturbed(self):
        """Without faults, nothing waits for its time to run out but what was POSTed."""
        posted = self._transfers.posted
        self._none("no upload remains", lambda: self._upload_names("true") - posted.keys())

    def _survivors(self):
        for shelf in self._transfers.shelves:
            for thread in shelf.threads:
                shelf.read_back(thread)

    def _uploads(self):
        cluster, transfers = self._cluster, self._transfers
        wait_for(cluster.has_swept, "what was deleted to be freed")
        self._none("no upload outlasts its run", lambda: self._upload_names("run != 0"))
        transfers.counts["uploads left for five minutes"] = len(self._upload_names("blob IS NULL"))
        cluster.skip_time(_IDLE_SECONDS)
        self._none("no broken upload remains", lambda: self._upload_names("blob IS NULL"))
        self._none("no body of a PUT remains", self._bodies_of_puts)
        whole = self._upload_names("true")
        owed = {name for name, by in transfers.posted.items() if not transfers.may_have_lapsed(by)}
        require(owed <= whole, "an upload is kept for its day", owed - whole)
        cluster.skip_time(_DAY)
        self._none("no upload remains", lambda: self._upload_names("true"))

    def _content(self):
        cluster, shelves = self._cluster, self._transfers.shelves
        packed = "SELECT 1 FROM packing p, store s WHERE p.position > s.position"
        wait_for(lambda: cluster.has_swept() and cluster.query(packed), "packing to catch up")
        kept = {sha256(e[-1]) for shelf in shelves for each in shelf.threads for e in each.history}
        dropped = set().union(*(shelf.dropped for shelf in shelves)) - kept
        left = dropped & {name for (name,) in cluster.query("SELECT lower(hex(hash)) FROM blobs")}
        require(not left, "no content of a deleted thread remains", left)
        left = cluster.query(_UNNAMED) + cluster.query(_UNNAMED_OBJECTS)
        require(not left, "no chunk remains", left)

    def _bodies_of_puts(self):
        hashes = self._cluster.query("SELECT hash FROM uploads JOIN blobs ON blobs.id = blob")
        return {each.hex() for (each,) in hashes}.difference(self._transfers.posted_hashes)

    def _upload_names(self, condition):
        return {
            name for (name,) in self._cluster.query(f"SELECT name FROM uploads WHERE {condition}")
        }

    def _none(self, promise, left):
        try:
            wait_for(lambda: not left(), promise, self._patience)
        except AssertionError:
            require(False, promise, left())
