"""Sparse tensors."""

import copy
import io

import pytest
import torch
from helpers import assert_matches_cpu
from torch import nn

import torch_ort

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def coo(shape=(5, 4), sparse_dim=2, count=9, dtype=torch.float32):
    """Unsorted, with places that repeat."""
    indices = torch.stack([torch.randint(size, (count,)) for size in shape[:sparse_dim]])
    indices[:, count - 1 :] = indices[:, :1]
    return torch.sparse_coo_tensor(indices, (4 * torch.randn(count, *shape[sparse_dim:])).to(dtype), shape)


def as_parts(x):
    x = x.coalesce()
    return x.indices(), x.values(), x.to_dense()


ON_ONE = {
    "coalesce": as_parts,
    "round trip": lambda x: as_parts(x.to_dense().to_sparse(x.sparse_dim())),
    "clone": lambda x: copy.deepcopy(x).clone(),
    "values": lambda x: (-x).pow(2).sqrt().abs().relu().div(3).double(),
    "scaled": lambda x: 2 * x.clone().mul_(0.5) * torch.tensor(3.0),
    "by dense": lambda x: x * torch.arange(x.shape[-1], device=x.device),
    "sums": lambda x: (as_parts(x + x - x.coalesce()), x.coalesce().add_(x.coalesce(), alpha=2)),
    "to dense": lambda x: torch.ones(x.shape, device=x.device).add(x, alpha=-2).sub_(x),
    "mask": lambda x: (x.to_dense() + 1).sparse_mask(x.coalesce()),
    "reduced": lambda x: (x.sum(), torch.sparse.sum(x, 0).to_dense(), x.norm()),
    "moved": lambda x: (torch.cat([x, x]), x.unsqueeze(0), torch.zeros_like(x), x.clone().zero_()),
}


@pytest.mark.parametrize("name", ON_ONE)
@pytest.mark.parametrize(
    "layout", [((5, 4), 2, 9), ((5, 4), 1, 9), ((3, 2, 4), 2, 9), ((5, 4), 2, 1), ((5, 4), 2, 0)], ids=str
)
def test_an_op_runs_on_the_device(name, layout, device):
    assert_matches_cpu(ON_ONE[name], coo(*layout), device=device)


@pytest.mark.parametrize("sparse_dim", [1, 2])
def test_a_sparse_tensor_under_a_mask(sparse_dim):
    x, mask = coo((9, 4), sparse_dim, count=4), coo((9, 4), sparse_dim, count=20)
    assert_matches_cpu(lambda x, mask: x.sparse_mask(mask)._values(), x, mask)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int64, torch.uint8])
def test_dtypes(dtype):
    assert_matches_cpu(lambda x: (as_parts(x), (x + x).to_dense()), coo().coalesce().to(dtype))


@pytest.mark.parametrize("stage", ["alone", "fused", "frozen"])
@pytest.mark.parametrize("count", [0, 9])
def test_products_touch_only_the_rows_that_are_named(stage, count, device):
    def products(a, x):
        bias = torch.ones(3, device=x.device)
        return (
            torch.sparse.mm(a, x),
            a @ x,
            x.t() @ a.t(),
            a @ x[:, 0],
            torch.addmm(bias, a, x, beta=2, alpha=3),
        )

    x = torch.randn(40, 3)
    x[::2, 1], x[1::2, 2] = torch.nan, torch.inf
    with torch_ort.testing.stage(stage):
        assert_matches_cpu(products, coo((20, 40), count=count), x, device=device)


def test_a_graph_network_learns_its_edge_weights_too(device):
    edges = coo((6, 6), count=14)._indices()

    def layer(weights, x, w):
        adjacency = torch.sparse_coo_tensor(edges.to(x.device), weights, (6, 6))
        return torch.sparse.mm(adjacency, torch.sparse.mm(adjacency.coalesce(), x @ w).relu())

    assert_matches_cpu(layer, torch.randn(14), torch.randn(6, 3), torch.randn(3, 2), grad=True, device=device)


OPTIMIZERS = {
    "SparseAdam": lambda p: torch.optim.SparseAdam(p, lr=0.1),
    "Adagrad": lambda p: torch.optim.Adagrad(p, lr=0.1),
    "SGD": lambda p: torch.optim.SGD(p, lr=0.01, momentum=0.9),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_embeddings_train(kind, optimizer, device):
    model = kind(30, 4, padding_idx=3, sparse=True)

    def train(batches):
        own = copy.deepcopy(model).to(batches.device)
        stepper = OPTIMIZERS[optimizer](own.parameters())
        for first, second in batches:
            stepper.zero_grad()
            own(first).square().sum().backward()
            own(second).sum().backward()
            stepper.step()
        assert own.weight.grad.is_sparse
        return own.weight

    assert_matches_cpu(train, torch.randint(20, (12, 2, 3, 4)), device=device)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.sparse.softmax(x, 1),
        lambda x: x * x,
        lambda x: x.coalesce().mul_(x),
        lambda x: torch.sparse.mm(x, x.t()),
        lambda x: x.index_select(0, torch.tensor([1, 1, 3], device=x.device)),
    ],
)
def test_other_ops_are_counted_as_fallbacks(function, device):
    x, before = coo(), torch_ort.stats().fallbacks.total()
    assert_matches_cpu(function, x, device=device, strict=False)
    assert torch_ort.stats().fallbacks.total() > before
    with torch_ort.strict(), pytest.raises(NotImplementedError, match="strict"):
        function(x.to(device))


def test_a_module_with_a_sparse_buffer_moves_saves_and_prints():
    module, file = nn.Module(), io.BytesIO()
    module.register_buffer("edges", expected := coo())
    torch.save(module.to("ort").state_dict(), file)
    loaded = torch.load(io.BytesIO(file.getvalue()))["edges"]
    assert loaded.is_ort and "nnz=9" in repr(loaded)
    torch.testing.assert_close(loaded.cpu(), expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.cpu() @ torch.ones(4, 2, device="ort"), "same device"),
        (lambda x: x @ torch.ones(4, 2), "same device"),
        (lambda x: x * torch.ones(5, 4), "same device"),
        (lambda x: torch.ones(5, 4).sparse_mask(x), "same device"),
        (lambda x: torch.add(x.to_dense(), x, out=torch.zeros(())), "same device"),
        (lambda x: torch.mul(x, 2, out=x.cpu()), "same device"),
        (lambda x: x @ torch.ones(3, 2, device="ort"), "Expected dim 0 size 4"),
        (lambda x: torch.ones(5, 4, dtype=torch.int64, device="ort").add_(x), "can't be cast"),
        (lambda x: x + torch.ones(5, 4, device="ort"), r"add\(dense, sparse\)"),
    ],
)
def test_misuse_is_refused(function, message):
    with pytest.raises(RuntimeError, match=message):
        function(coo().to("ort"))


def test_a_bad_batch_leaves_no_sparse_gradient():
    model = nn.Embedding(5, 2, sparse=True).to("ort")
    optimizer, before = torch.optim.SparseAdam(model.parameters()), model.weight.tolist()
    with pytest.raises(IndexError):
        model(torch.tensor([1, 9], device="ort")).square().sum().backward()
        optimizer.step()
    assert model.weight.grad is None and model.weight.tolist() == before


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("count", [0, 9])
def test_compressed_matrices_multiply_on_the_device(layout, count, device):
    def layer(x, a):
        return torch.sparse.mm(a, x), x.t() @ a.t(), (-a).relu().to_dense(), a.to_sparse_coo().to_sparse_csr()

    a = coo(count=count).coalesce().to_sparse(layout=layout)
    assert_matches_cpu(layer, torch.randn(4, 3), a, device=device)
    assert_matches_cpu(lambda x: a.to(x.device) @ x, torch.randn(4, 3), device=device, grad=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch.sparse.mm(a, a.to_dense().t(), "mean"),
        lambda a: (a + a, a * a, a.sum(), a.sum(1, keepdim=True), a @ a.t()),
        lambda a: a.clone().add_(a).mul_(2),
        lambda a: (
            a.to_dense().to_sparse_csr(),
            a.to_sparse(layout=torch.sparse_csc),
            a.to_sparse_bsr((1, 2)).to_dense(),
            a[1],
        ),
    ],
)
def test_other_ops_on_a_compressed_matrix(function, device):
    assert_matches_cpu(function, coo().coalesce().to_sparse_csr(), device=device, strict=False)


@pytest.mark.parametrize("stage", ["alone", "fused"])
@pytest.mark.parametrize(
    "update",
    [
        lambda x, i: x.index_add_(0, i, torch.full((4, 4), torch.inf, device=x.device)),
        lambda x, i: (x * 1, x.index_add_(0, i, x[i]), x.index_add_(1, i, x.clone())),
        lambda x, i: x.copy_(x.index_add(0, i, x)),
        lambda x, i: x.copy_(x[1, 1].expand(4, 4).index_add(0, i, torch.ones_like(x))),
        lambda x, i: x.t().index_add_(0, i, torch.ones_like(x).tril()),
    ],
)
def test_sums_into_a_table_that_is_also_read(update, stage):
    with torch_ort.testing.stage(stage):
        assert_matches_cpu(update, torch.randn(4, 4), torch.tensor([3, 1, 1, 0]))


def test_a_bad_index_leaves_the_table_as_it_was():
    x = torch.zeros(3, 2).to("ort")
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        x.index_add_(0, torch.tensor([0, 3], device="ort"), torch.ones(2, 2, device="ort")).cpu()
    assert x.tolist() == [[0, 0]] * 3


@pytest.mark.parametrize("how", ["sum", "mean", "amax", "amin"])
def test_a_product_that_reduces_otherwise(how):
    a = coo((7, 4)).coalesce().to_sparse_csr()
    assert_matches_cpu(
        lambda x: torch.sparse.mm(a.to(x.device), x, how), torch.randn(4, 3), grad=True, strict=False
    )
