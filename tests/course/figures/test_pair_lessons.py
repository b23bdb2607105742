import ast

import pytest
import torch

from coda_mini.course.figures import logits, pairs, rotation
from coda_mini.measure.memory import Memory
from coda_mini.workshop import course_copy, notebook_io


def functions_of(stem, *names):
    """These functions, as the lesson's cells define them."""
    namespace = {"torch": torch}
    for cell in notebook_io.read(course_copy.SOURCE / "lessons" / f"{stem}.ipynb")["cells"]:
        for node in ast.parse(cell["source"]).body if cell["cell_type"] == "code" else []:
            if isinstance(node, ast.FunctionDef) and node.name in names:
                exec(ast.unparse(node), namespace)
    return [namespace[name] for name in names]


@pytest.mark.parametrize(("run", "width", "met"), [(8, 8, 0), (8, 16, 8), (4, 8, 8), (4, 4, 0), (1, 2, 8)])
def test_meeting_counts_the_gates_that_share_a_tile_with_their_up(run, width, met):
    explorer = pairs.meeting()
    explorer.controls["run"].value, explorer.controls["width"].value = run, width
    assert f"{met} of 8 gates" in explorer.picture.alt


def test_only_the_distance_changes_the_dials_score():
    make_table, rope, _ = functions_of("09_rope", "make_table", "rope", "rotate")
    table, x = make_table(1200, 8), torch.tensor([1.0, 0.0] * 4)
    explorer = rotation.dials(x, x, lambda vector, position: rope(vector[None], table, [position]))
    explorer.controls["position"].value = 1000
    assert explorer.picture.alt == "Key at 1000, query at 1001: the score is 3.535"  # Σ cos θ
    explorer.controls["distance"].value = 0
    assert explorer.picture.alt.endswith("4.000")


@pytest.mark.slow
def test_the_lessons_halves_are_those_of_transformers():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    make_table, rope_halves, _ = functions_of("09_rope", "make_table", "rope_halves", "rotate")
    q, positions = torch.randn(30, 3, 64), torch.randint(50, (30,))
    angles = llama.LlamaRotaryEmbedding(llama.LlamaConfig(hidden_size=192, num_attention_heads=3))(q, positions[None])
    theirs, _ = llama.apply_rotary_pos_emb(q[None], q[None], *angles, unsqueeze_dim=2)
    ours = rope_halves(q.flatten(1), make_table(50, 64), positions)
    torch.testing.assert_close(ours, theirs[0].flatten(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("width", "owner"), [(2, 1), (16, 0)])
def test_pieces_give_the_loss_at_any_width(width, owner):
    z = torch.tensor([2.0, 0.0, 1.0, -1.0, 0.0, 5.0, 3.0])
    explorer = logits.pieces(z, *functions_of("10_loss_without_logits", "summarise"))
    explorer.controls["target"].value, explorer.controls["width"].value = 3, width
    assert f"only tile {owner} picks" in explorer.picture.alt
    assert explorer.picture.alt.endswith(f"(−1) = {torch.nn.functional.cross_entropy(z, torch.tensor(3)):.2f}.")


def test_chunks_show_the_peak_of_the_size_chosen():
    explorer = logits.chunks(
        lambda size: Memory([("mm", size * 10**6), ("sum", 4)]), [1, 2, 4], Memory([("mm", 10**9)])
    )
    explorer.controls["size"].value = 4
    assert explorer.picture.alt == "Chunks of 4 tokens hold 4 MB at most, and eager PyTorch 1 GB."
