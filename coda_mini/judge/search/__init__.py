"""A beam search for a fast kernel: propose, verify, keep the best few, and feed the reports back."""

from coda_mini.judge.search.beam_search import search
from coda_mini.judge.search.log import SearchError, read_log
from coda_mini.judge.search.proposals import Proposal, ProposerError

__all__ = ["Proposal", "ProposerError", "SearchError", "read_log", "search"]
