"""The twins in PyTorch of the workloads of `networks.py`, which runs them."""

import network_data as data
import torch
import torch.nn.functional as F
from network_data import integers, noise
from torch import from_numpy, nn


def joined(inputs, outputs, seeds):
    return torch.cat([from_numpy(data.matrix(inputs, outputs, seed)).T for seed in seeds])


@torch.no_grad()
def filled(model):
    for layer in model.modules():
        for name, tensor in [*layer.named_parameters("", False), *layer.named_buffers("", False)]:
            size, parts = tensor.numel(), getattr(layer, "parts", 1)
            if name in ("bias", "running_mean"):
                tensor.copy_(from_numpy(data.bias(size // parts)).repeat(parts))
            elif name in ("weight", "running_var") and tensor.ndim == 1:
                tensor.copy_(from_numpy(data.scale(size)))
            elif isinstance(layer, nn.Linear):
                tensor.copy_(joined(layer.in_features, len(tensor) // parts, range(parts)))
            elif isinstance(layer, nn.Conv2d):
                outputs, inputs, *window = tensor.shape
                values = from_numpy(data.matrix(size // outputs, outputs))
                tensor.copy_(values.view(*window, inputs, outputs).permute(3, 2, 0, 1))
            elif isinstance(layer, nn.Embedding):
                tensor.copy_(from_numpy(data.matrix(*tensor.shape)))
    return model.to(memory_format=torch.channels_last)


def images(*shape):
    return from_numpy(noise(*shape)).permute(0, 3, 1, 2)


def forward(model, compile, x):
    model = compile(filled(model).eval())
    return torch.inference_mode()(lambda: model(x))


def trainer(loss, optimizer):
    def call():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.detach()

    return call


class Block(nn.Module):
    def __init__(self, heads, causal, approximate):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm, self.qkv = nn.LayerNorm(192, 1e-6), nn.Linear(192, 3 * 192)
        self.out, self.qkv.parts = nn.Linear(192, 192), 3
        self.mlp = nn.Sequential(
            nn.LayerNorm(192, 1e-6), nn.Linear(192, 768), nn.GELU(approximate), nn.Linear(768, 192)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def gpt_step(compile):
    yield
    words, places = nn.Embedding(2003, 192), nn.Embedding(127, 192)
    blocks = [Block(6, True, "tanh") for _ in range(4)]
    body = nn.Sequential(*blocks, nn.LayerNorm(192, 1e-6), nn.Linear(192, 2003))
    model, tokens = filled(nn.ModuleList([words, places, body])), from_numpy(integers(2003, 9, 128))

    def loss():
        logits = body(words(tokens[:, :-1]) + places(torch.arange(127)))
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    yield trainer(compile(loss), torch.optim.AdamW(model.parameters(), 3e-4, fused=True))


def vit_forward(compile):
    yield

    class ViT(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, 192, 16, 16)
            self.token = nn.Parameter(from_numpy(data.matrix(1, 192)))
            self.places = nn.Parameter(from_numpy(data.matrix(197, 192)))
            self.blocks = nn.Sequential(*(Block(3, False, "none") for _ in range(6)))
            self.norm, self.head = nn.LayerNorm(192, 1e-6), nn.Linear(192, 1000)

        def forward(self, x):
            x = self.patches(x).flatten(2).transpose(1, 2)
            x = torch.cat([self.token.expand(len(x), 1, 192), x], 1) + self.places
            return self.head(self.norm(self.blocks(x))[:, 0])

    yield forward(ViT(), compile, images(7, 224, 224, 3))


def causal_attention(compile):
    yield
    operands = [from_numpy(noise(1, 3000, 4, 64, seed=seed)).requires_grad_() for seed in range(3)]

    @compile
    def loss(*operands):
        q, k, v = (x.transpose(1, 2) for x in operands)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).square().sum()

    yield lambda: torch.autograd.grad(loss(*operands), operands)


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            *conv_norm(inputs, outputs, 3, stride), nn.ReLU(True), *conv_norm(outputs, outputs, 3)
        )
        self.skip = nn.Sequential(*conv_norm(inputs, outputs, 1, stride) if stride > 1 else ())

    def forward(self, x):
        return self.body(x).add_(self.skip(x)).relu_()


def stacked(block, inputs, layout):
    sizes = [inputs, *(outputs for outputs, _ in layout)]
    return [block(size, *row) for size, row in zip(sizes, layout, strict=False)]


def classifier(inputs, classes):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)


def resnet_forward(compile):
    yield
    stem = (*conv_norm(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    model = nn.Sequential(*stem, *stacked(Residual, 64, data.RESNET_18), *classifier(512, 1000))
    yield forward(model, compile, images(5, 200, 200, 3))


def resnet_step(compile):
    yield
    blocks = stacked(Residual, 24, data.SMALL_RESNET)
    model = filled(nn.Sequential(*conv_norm(3, 24, 3), nn.ReLU(True), *blocks, *classifier(96, 10)))
    x, labels = images(50, 32, 32, 3), from_numpy(integers(10, 50))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    yield trainer(compile(lambda: F.cross_entropy(model(x), labels)), optimizer)


def mobilenet_forward(compile):
    yield

    class Inverted(nn.Sequential):
        def __init__(self, inputs, outputs, stride):
            wide = 6 * inputs
            super().__init__(
                *(*conv_norm(inputs, wide, 1), nn.ReLU6(True)),
                *(*conv_norm(wide, wide, 3, stride, wide), nn.ReLU6(True)),
                *conv_norm(wide, outputs, 1),
            )

        def forward(self, x):
            y = super().forward(x)
            return x + y if x.shape == y.shape else y

    model = nn.Sequential(
        *(*conv_norm(3, 16, 3, 2), nn.ReLU6(True), *stacked(Inverted, 16, data.MOBILENET)),
        *(*conv_norm(160, 1280, 1), nn.ReLU6(True), *classifier(1280, 1000)),
    )
    yield forward(model, compile, images(11, 180, 180, 3))


def unet_forward(compile):
    yield

    def block(inputs, outputs):
        layers = []
        for size in (inputs, outputs):
            layers += [nn.Conv2d(size, outputs, 3, 1, 1), nn.GroupNorm(8, outputs), nn.SiLU(True)]
        return nn.Sequential(*layers)

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
            self.up = nn.ModuleList([block(192, 64), block(96, 32)])
            self.head = nn.Conv2d(32, 3, 1)

        def forward(self, x):
            x, skipped = self.down[0](x), []
            for layer in self.down[1:]:
                skipped.append(x)
                x = layer(F.max_pool2d(x, 2))
            for layer in self.up:
                x = layer(torch.cat([F.interpolate(x, scale_factor=2), skipped.pop()], 1))
            return self.head(x)

    x = from_numpy(noise(3, 3, 92, 116)).contiguous(memory_format=torch.channels_last)
    yield forward(UNet(), compile, x)


def lstm_step(compile):
    yield
    embed, head = filled(nn.Embedding(97, 100)), filled(nn.Linear(250, 97))
    lstm = nn.LSTM(100, 250, num_layers=2, batch_first=True)
    for inputs, (w_input, w_hidden, b_input, b_hidden) in zip(
        (100, 250), lstm.all_weights, strict=True
    ):
        w_input.data.copy_(joined(inputs, 250, range(4)))
        w_hidden.data.copy_(joined(250, 250, range(4, 8)))
        b_input.requires_grad_(False).zero_()  # Flax has one bias for each gate
        b_hidden.data.copy_(from_numpy(data.bias(250)).repeat(4))
    tokens = from_numpy(integers(97, 30, 71))

    def loss():
        logits = head(lstm(embed(tokens[:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    parameters = nn.ModuleList([embed, lstm, head]).parameters()
    yield trainer(compile(loss), torch.optim.Adam(parameters, 1e-3, fused=True))


def vae_step(compile):
    yield

    def mlp(inputs, outputs):
        hidden = (nn.Linear(inputs, 1000), nn.ReLU(True), nn.Linear(1000, 1000), nn.ReLU(True))
        return nn.Sequential(*hidden, nn.Linear(1000, outputs))

    encoder, decoder = model = filled(nn.ModuleList([mlp(784, 100), mlp(50, 784)]))
    x, draws = from_numpy(noise(300, 784) > 0.5).float(), from_numpy(noise(300, 50))

    def loss():
        mean, log_variance = encoder(x).chunk(2, 1)
        logits = decoder(mean + (log_variance / 2).exp() * draws)
        divergence = (log_variance.exp() + mean**2 - 1 - log_variance).sum() / 2
        return (F.binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / 300

    yield trainer(compile(loss), torch.optim.Adam(model.parameters(), 1e-4, fused=True))


def decode_bfloat16(compile):
    yield
    cosines, sines = map(from_numpy, data.rotations(300, 64))

    def narrow(x):
        return from_numpy(x).bfloat16()

    # With the outputs first, as `nn.Linear` keeps them.
    weights = data.decoder_weights(lambda x: narrow(x.T).contiguous())
    embed = weights.pop("embed").T.contiguous()
    cache = [[narrow(noise(9, 300, 64, seed=seed))[None] for seed in (0, 1)] for _ in range(6)]

    def rotate(x, at):
        (a, b), cos, sin = x.chunk(2, -1), cosines[at], sines[at]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)

    @compile
    def decode(token, at):
        x, seen = embed[token], (torch.arange(300) <= at)[None]
        for layer, (keys, values) in zip(weights["layers"], cache, strict=True):
            qkv = F.linear(F.rms_norm(x, [576], layer["norm1"], 1e-6), layer["qkv"])
            q, k, v = qkv.view(3, 1, 9, 1, 64)
            keys[:, :, at], values[:, :, at] = rotate(k, at), v
            mixed = F.scaled_dot_product_attention(rotate(q, at), keys, values, seen)
            x = x + F.linear(mixed.view(1, 576), layer["out"])
            both = F.linear(F.rms_norm(x, [576], layer["norm2"], 1e-6), layer["up"])
            x = x + F.linear(F.silu(both[:, :1536]) * both[:, 1536:], layer["down"])
        return F.linear(x, embed)[0].float()

    tokens, places = from_numpy(integers(8003, 20))[:, None], torch.arange(270, 290)[:, None]

    @torch.inference_mode()
    def call():
        for token, at in zip(tokens, places, strict=True):
            logits = decode(token, at)
        return logits

    yield call
