"""The read-only values that user code sees, and the drafts that it writes to."""

from pyrsistent import PMap, pvector

from open_scaffold.domain.state.views import drafts, persistent_drafts, readonly

# The containers are all listed here. A record's class joins them when its type is compiled.
drafts.DRAFTERS.update(
    {
        readonly.ReadOnlyList: drafts.draft_list,
        readonly.ReadOnlyDict: drafts.draft_dict,
        readonly.ReadOnlySet: drafts.draft_set,
        tuple: drafts.draft_tuple,
        type(pvector()): persistent_drafts.DraftVector,
        PMap: persistent_drafts.DraftMap,
    }
)
drafts.EXPIRED.update(
    {
        drafts.DraftList: drafts.ExpiredList,
        drafts.DraftDict: drafts.ExpiredDict,
        drafts.DraftSet: drafts.ExpiredSet,
        persistent_drafts.DraftVector: persistent_drafts.ExpiredVector,
        persistent_drafts.DraftMap: persistent_drafts.ExpiredMap,
    }
)
