"""CLAM, TransMIL and the slide encoder, one bag at a time, sharing no code with the product."""

import hashlib
import math

import torch
from torch.nn import functional

# Prov-GigaPath's segments and strides.
PATTERNS = ((1024, 1), (5792, 2), (32_768, 4), (185_363, 8), (1_048_576, 16))
# The product's names for a layer's parts, and the checkpoint's.
PARTS = {
    "before_attention": "self_attn_layer_norm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "after_attention": "self_attn.inner_attn_ln",
    "out": "self_attn.out_proj",
    "before_widening": "final_layer_norm",
    "widen": "ffn.fc1",
    "after_widening": "ffn.ffn_layernorm",
    "narrow": "ffn.fc2",
}


def linear(w, name, x):
    return functional.linear(x, w[f"{name}.weight"], w.get(f"{name}.bias"))


def norm(w, name, x, epsilon=1e-5):
    return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], epsilon)


def attended(w, bag):
    """Each tile's hidden vector and attention score."""
    hidden = linear(w, "project", bag).relu()
    content, opening = linear(w, "gate", hidden).chunk(2, 1)
    return hidden, linear(w, "score", content.tanh() * opening.sigmoid())[:, 0]


def instance_loss(w, bag, label, subtyping):
    """With two logits for each class, of which the first is held at zero."""
    hidden, scores = attended(w, bag)
    count, order = min(8, len(bag) // 2), scores.argsort(descending=True)
    if not count:
        return 0
    top, bottom, total = order[:count], order[-count:], 0
    evidence = linear(w, "evidence", hidden)
    for each, margins in enumerate(evidence.T):
        if each == label:
            tiles, truth = torch.cat([top, bottom]), [1] * count + [0] * count
        elif subtyping:
            tiles, truth = top, [0] * count
        else:
            continue
        logits = torch.stack([torch.zeros(len(tiles)), margins[tiles]], 1)
        right = functional.one_hot(torch.tensor(truth), 2)
        total += ((logits + 1 - right).logsumexp(1) - (logits * right).sum(1)).mean()
    return total / evidence.shape[1] if subtyping else total


def pseudo_inverse(a):
    z = a.mT / (a.abs().sum(-1).max() * a.abs().sum(-2).max())
    eye = torch.eye(a.shape[-1])
    for _ in range(6):
        az = a @ z
        z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
    return z


def nystrom(w, name, x, landmarks):
    """The layer's output, and its attention matrices."""
    count = len(x)
    padded = functional.pad(norm(w, f"{name}.norm", x), (0, 0, -count % landmarks, 0))
    padded = padded if count > landmarks else padded[-count:]
    q, k, v = (
        linear(w, f"{name}.{part}", padded).view(len(padded), 8, -1).transpose(0, 1)
        for part in ("query", "key", "value")
    )
    q = q / math.sqrt(q.shape[-1])
    attention = (q @ k.mT).softmax(-1)
    if count > landmarks:
        qs, ks = (part.reshape(8, landmarks, -1, part.shape[-1]).mean(2) for part in (q, k))
        inverse = pseudo_inverse((qs @ ks.mT).softmax(-1))
        attention = (q @ ks.mT).softmax(-1) @ inverse @ (qs @ k.mT).softmax(-1)
    near = functional.conv2d(v, w[f"{name}.kernel"].view(8, 1, 33, 1), padding=(16, 0), groups=8)
    mixed = (attention @ v + near).transpose(0, 1).flatten(1)
    return x + linear(w, f"{name}.out", mixed)[-count:], attention[:, -count:, -count:]


def transmil(w, bag, landmarks):
    """The pooled vector, and the class token's attention to each cell of the square."""
    hidden, side = linear(w, "project", bag).relu(), math.ceil(math.sqrt(len(bag)))
    x = torch.cat([w["class_token"][None], hidden, hidden[: side**2 - len(bag)]])
    x, _ = nystrom(w, "first", x, landmarks)
    image = x[1:].T.reshape(-1, side, side)
    encoded = image + w["positions.bias"][:, None, None]
    for number in range(3):
        kernel = w[f"positions.kernels.{number}"]
        encoded = encoded + functional.conv2d(image, kernel, padding="same", groups=len(image))
    x, attention = nystrom(w, "second", torch.cat([x[:1], encoded.flatten(1).T]), landmarks)
    return norm(w, "norm", x[0]), attention[:, 0, 1:].mean(0)


def dilated(q, k, v, patterns):
    """[tokens, 16, depth] each. Every head's attention is written out as a full matrix."""
    count, outputs, masses = len(q), [], []
    for segment, stride in patterns:
        size = min(segment, count)
        full = math.ceil(count / size) * math.ceil(size / stride) * stride
        qs, ks, vs = (functional.pad(x.transpose(0, 1), (0, 0, 0, full - count)) for x in (q, k, v))
        place = torch.arange(full)
        own = place % stride == torch.arange(16)[:, None] // (16 // stride)
        together = place[:, None] // segment == place // segment
        scores = qs @ ks.mT / math.sqrt(q.shape[-1])
        scores = scores.masked_fill(~(together & own[:, None]), -math.inf)
        outputs.append((scores.softmax(-1) @ vs)[:, :count])
        masses.append(scores.logsumexp(-1).masked_fill(~own, -math.inf)[:, :count])
    shares = torch.stack(masses).detach().softmax(0)
    return (shares[..., None] * torch.stack(outputs)).sum(0).transpose(0, 1)


def slide_encoder(w, bag, places, layers, patterns):
    """`w` has the checkpoint's names."""
    x = linear(w, "patch_embed.proj", bag)
    quarter = x.shape[1] // 4
    rates = 1 / 10_000 ** (torch.arange(quarter, dtype=x.dtype) / quarter)
    across, down = places[:, :1] * rates, places[:, 1:] * rates
    x = x + torch.cat([down.sin(), down.cos(), across.sin(), across.cos()], 1)
    x = torch.cat([w["cls_token"][0], x])
    for at in (f"encoder.layers.{number}" for number in range(layers)):
        y = norm(w, f"{at}.self_attn_layer_norm", x)
        q, k, v = (linear(w, f"{at}.self_attn.{p}_proj", y).view(len(y), 16, -1) for p in "qkv")
        y = norm(w, f"{at}.self_attn.inner_attn_ln", dilated(q, k, v, patterns).flatten(1))
        x = x + linear(w, f"{at}.self_attn.out_proj", y)
        y = functional.gelu(linear(w, f"{at}.ffn.fc1", norm(w, f"{at}.final_layer_norm", x)))
        x = x + linear(w, f"{at}.ffn.fc2", norm(w, f"{at}.ffn.ffn_layernorm", y))
    return norm(w, "norm", x[1:].mean(0), 1e-6)


def checkpoint_name(name):
    match name.split("."):
        case ["layers", number, part, kind]:
            return f"encoder.layers.{number}.{PARTS[part]}.{kind}"
        case ["project", kind]:
            return f"patch_embed.proj.{kind}"
        case ["last", kind]:
            return f"norm.{kind}"
    return "cls_token"


def random_checkpoint(width, hidden=32, layers=2):
    """Synthetic weights under Prov-GigaPath's names."""
    shapes = {"patch_embed.proj": (hidden, width), "encoder.layer_norm": (hidden,)}
    wide = {"ffn.fc1": (4 * hidden, hidden), "ffn.fc2": (hidden, 4 * hidden)}
    wide["ffn.ffn_layernorm"] = (4 * hidden,)
    for number in range(layers):
        for part in PARTS.values():
            usual = (hidden, hidden) if part.endswith("proj") else (hidden,)
            shapes[f"encoder.layers.{number}.{part}"] = wide.get(part, usual)
    generator = torch.Generator().manual_seed(0)
    state = {"cls_token": torch.randn(1, 1, hidden, generator=generator)}
    for name, shape in (shapes | {"norm": (hidden,)}).items():
        weight = torch.randn(shape, generator=generator) / math.sqrt(shape[-1])
        state[f"{name}.weight"] = weight + (len(shape) == 1)
        state[f"{name}.bias"] = torch.randn(shape[0], generator=generator) / 10
    return state


def save_checkpoint(folder, state):
    """Returns the file's checksum."""
    torch.save({"model": state}, folder / "slide_encoder.pth")
    return hashlib.sha256((folder / "slide_encoder.pth").read_bytes()).hexdigest()
