"""The warehouse paper's test of generated views: are they still the block that they were made from?"""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Float

from reid_jax.benchmarking.score import score
from reid_jax.data.records import Records
from reid_jax.evaluation.results import QueryTable
from reid_jax.inference.model import Model
from reid_jax.synthesis.domains import Domains
from reid_jax.synthesis.modification import Modification

AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class Embedded:
    records: Records
    vectors: Float[np.ndarray, "N D"]

    def __getitem__(self, rows: np.ndarray) -> "Embedded":
        return Embedded(self.records[rows], self.vectors[rows])

    def beside(self, other: "Embedded") -> "Embedded":
        records = Records.concatenated([self.records, other.records])
        return Embedded(records, np.concatenate([self.vectors, other.vectors]))


def embedded(
    model: Model, records: Records, modification: Modification | None, sources: Records | None = None
) -> Embedded:
    """Embeds `records`, after any `modification`. Generated ones come with their `sources`, in the same order."""
    if not modification:
        return Embedded(records, model.embed_records(records))
    pictures = (picture for picture, _ in records.pictures())
    originals = (picture for picture, _ in sources.pictures()) if sources else itertools.repeat(None)
    modified = map(modification, pictures, originals)
    parts = [model.embed(list(part)) for part in itertools.batched(modified, AT_ONCE)]
    return Embedded(records, np.concatenate(parts))


def match_within_settings(domains: Domains, gallery: Embedded, query: Embedded) -> QueryTable:
    """Each query ranks the gallery images of its own setting, such as its lighting. All queries weigh the same."""
    query_settings, gallery_settings = domains.setting(query.records), domains.setting(gallery.records)
    tables: list[QueryTable] = []
    for setting in np.intersect1d(query_settings, gallery_settings):
        queries, items = query[query_settings == setting], gallery[gallery_settings == setting]
        result = score(
            query_embeddings=queries.vectors,
            gallery_embeddings=items.vectors,
            query_identities=queries.records.identity,
            gallery_identities=items.records.identity,
            # Without keys, a perfect copy of the gallery would count as the gallery itself.
            query_keys=queries.records.name,
            gallery_keys=items.records.name,
        )
        if result.queries:
            tables.append(result.queries)
    table = QueryTable.joined(tables)
    return dataclasses.replace(table, weight=np.ones_like(table.weight))
