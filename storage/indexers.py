"""Everything that keeps derived rows in step with runs."""

from storage.batches.diagnoses import index_diagnosis
from storage.batches.rows import index_results
from storage.runs.store import Indexer
from storage.search.index import index_run

INDEXERS: tuple[Indexer, ...] = (index_run, index_results, index_diagnosis)
