"""Functions that read from outside themselves, and changes made between two calls.

A case is a script that defines `f`, and a statement. `f` takes the array `X`.
"""
# ruff: noqa: E501

PRELUDE = """
import abc, argparse, array, collections, contextlib, contextvars, copy, dataclasses, enum
import functools, logging, operator, os, sys, threading, types, typing, weakref
import numpy as np
import ferrax as fx, ferrax.numpy as jnp
from ferrax import lax
X = jnp.arange(1.0, 4.0)
"""

MODEL = """
class Base:
    shift = 0.0
    def offset(self): return self.shift
class Model(Base):
    def __init__(self): self.rate, self.steps, self.losses = 1.0, 0, []
    def scale(self, v): return v * self.rate + self.offset()
    def __call__(self, v): return self.scale(v)
    @property
    def twice(self): return 2 * self.rate
    @staticmethod
    def static(v): return v * lr
    @classmethod
    def shifted(cls, v): return v + cls.shift
    @functools.partial(fx.jit, static_argnums=0)
    def jitted(self, v): return v * self.rate
    def plot(self): return epoch
m, lr, epoch = Model(), 1.0, 0
"""

LAYER = """
class Layer(typing.NamedTuple):
    w: float
    def apply(self, v): return v * self.w * lr
    def plot(self): return epoch
lr, epoch = 1.0, 0
"""

CLOSURE = """
def make():
    k = 1.0
    def change(new):
        nonlocal k
        k = new
    return lambda v: v * k, change
f, change = make()
"""

CUSTOM = """
lr = 1.0
g = fx.custom_vjp(lambda v: v.sum())
g.defvjp(lambda v: (v.sum(), v), lambda v, t: (lr * t * v,))
"""

NODE = """
class Node:
    def __init__(self, w): self.w, self.twice = w, 2 * w
fx.tree_util.register_pytree_node(Node, lambda n: ([n.w], None), lambda _, ws: Node(*ws))
n = Node(1.0)
"""

DICT = "c = {'a': 1.0, 'b': 1}\ndef scale(v, c): return (v * c['a']).sum()\n"
MODULE = "settings = types.ModuleType('settings'); settings.a = settings.b = 1.0\n"

# The third item is what `explain()` must name.
CHANGED = [
    ("lr = 0.1; f = lambda v: v * lr", "lr = 0.5", "the value of lr: 0.1 -> 0.5"),
    ("lr = 0.0; f = lambda v: v / lr", "lr = -0.0", "lr: 0.0 -> -0.0"),
    ("k = 1; f = lambda v: v.astype(int) * k", "k = 1.0", "k: 1 -> 1.0"),
    ("n = 10**5000; f = lambda v: v * (n % 7)", "n += 1", "a change to n"),
    ("w = jnp.ones(3); f = lambda v: v * w", "w = w + 1", "a change to w"),
    ("w = jnp.ones(3); f = lambda v: v * len(w)", "w = w[1:]", "w.shape"),
    ("r = fx.new_ref(1.0); f = lambda v: v * r[...]", "r = fx.new_ref(2.0)", "r"),
    ("f = lambda v: abs(-v)", "abs = lambda v: v", "abs"),
    ("f = lambda v: v * globals()['lr']; lr = 1", "lr = 2", "lr"),
    ("f = lambda v: v * eval('lr'); lr = 1", "lr = 2", "lr"),
    ("a, b = 1, 2; f = lambda v: v * (a if b else 3)", "a = 5", "a: 1 -> 5"),
    (CLOSURE, "change(2.0)", "k: 1.0 -> 2.0"),
    ("c = {'a': 1}\ndef f(v):\n d = c\n return eval('v * d[\"a\"]')", "c['a'] = 2", "c['a']"),
    ("name, lr = 'lr', 1; f = lambda v: v * eval(f'{name} * 2')", "lr = 2", "lr"),
    ("os.environ['K_'] = '1'; f = lambda v: v * int(os.getenv('K_'))", "os.environ['K_'] = '2'", "environ"),
    ("a, b = [1], [1]\ndef f(v):\n c = a\n try:\n  1 / 0\n  c = b\n except Exception: return v * c[0]", "a[0] = 2", "a[0]"),
    # Helpers
    ("lr = 1; g = lambda v: v * lr; fx.pure_callback(g, X, X); gs = [g]; f = lambda v: [g(v) for g in gs]", "lr = 2", "lr"),
    ("lr = 1; g = fx.jit(lambda v: v * lr); g(X); gs = [g]; f = lambda v: [g(v) for g in gs]", "lr = 2", "lr"),
    ("lr = 1; g = functools.cache(lambda: lr); g(); gs = [g]; f = lambda v: [v * g() for g in gs]", "lr = 2; g.cache_clear()", "lr"),
    ("lr = 1\ndef f(v):\n def g(): g()\n return v * lr * len([g])", "lr = 2", "lr"),
    ("g = fx.jit(abs); g.k = 1; f = lambda v: v * g.k", "g.k = 2", "g.k"),
    ("lr = 1; g = lambda v: v * lr; f = lambda v: g(v)", "lr = 2", "lr"),
    ("f = lambda v: jnp.real(v)", "jnp = types.SimpleNamespace(real=lambda v: -v)", "jnp"),
    ("f = lambda v: [sum(u) for u in [v]]", "sum = jnp.max", "sum"),
    ("act = jnp.sin; f = lambda v: act(v)", "act = jnp.cos", "act"),
    ("g = lambda v: v; f = lambda v: g(v)", "g = lambda v: -v", "g"),
    ("g = lambda v: v; f = lambda v: g(v)", "g.__code__ = (lambda v: -v).__code__", "g"),
    ("f = lambda v: v", "f.__code__ = (lambda v: -v).__code__", "lambda"),
    ("def f(v, k=1): return v * k", "f.__defaults__ = (2,)", "f"),
    ("c = [1]\ndef f(v, *, c=c): return v * c[0]", "c[0] = 2", "c[0]"),
    ("def f(v): return v * f.k\nf.k = 1", "f.k = 2", "f.k"),
    ("lr = 1; g = functools.lru_cache(lambda: lr); f = lambda v: v * g()", "lr = 2; g.cache_clear()", "lr"),
    ("lr = 1; gs = [lambda v: v * lr]; f = lambda v: sum(g(v) for g in gs)", "lr = 2", "lr"),
    ("lr = 1\ndef g(v, n): return g(v, n - 1) if n else v * lr\nf = lambda v: g(v, 3)", "lr = 2", "lr"),
    ("lr = 1\ndef g():\n yield lr\nf = lambda v: v * next(g())", "lr = 2", "lr"),
    ("lr = 1\ndef f(v):\n class A:\n  k = lr\n return v * A.k", "lr = 2", "lr"),
    ("lr = 1\ndef f(v):\n try: 1 / 0\n except Exception: return v * lr", "lr = 2", "lr"),
    (
        "lr = 1; g0 = lambda v: v * lr\n"
        + "".join(f"g{i + 1} = lambda v: g{i}(v)\n" for i in range(200))
        + "f = g200",
        "lr = 2",
        "lr",
    ),
    (
        "".join(f"k{i} = 1\n" for i in range(700))
        + f"f = lambda v: v * sum([{', '.join(f'k{i}' for i in range(700))}])",
        "k699 = 2",
        "k699",
    ),
    # Transformations
    ("lr = 1.; f = fx.vmap(fx.grad(lambda v: v * lr))", "lr = 2.", "lr"),
    ("lr = 1.; f = fx.hessian(lambda v: (v**3).sum() * lr)", "lr = 2.", "lr"),
    ("lr = 1; g = fx.jit(lambda v: v * lr); f = lambda v: g(v)", "lr = 2", "lr"),
    ("lr = 1; g = lambda v: v * lr; f = lambda v: fx.jit(g)(v)", "lr = 2", "lr"),
    ("lr = 1; f = lambda v: lax.map(lambda u: u * lr, v)", "lr = 2", "lr"),
    ("lr = 1; f = lambda v: lax.cond(True, lambda: v * lr, lambda: v)", "lr = 2", "lr"),
    ("lr = 1; f = fx.checkpoint(lambda v: v * lr)", "lr = 2", "lr"),
    ("lr = 1; g = fx.pmap(lambda v: v * lr); f = lambda v: g(v[None])", "lr = 2", "lr"),
    ("lr = 1; f = jnp.vectorize(lambda v: v * lr)", "lr = 2", "lr"),
    ("lr = 1; f = jnp.frompyfunc(lambda v: v * lr, 1, 1)", "lr = 2", "lr"),
    ("ids = np.ones(2); f = lambda v: fx.vmap(lambda _: v)(ids)", "ids = np.ones(4)", "ids"),
    ("p = {'a': 1.}; f = lambda v: len(fx.grad(lambda p: p['a'])(p))", "p['b'] = 1.", "p"),
    (CUSTOM + "f = fx.grad(g)", "lr = 2.0", "lr"),
    (CUSTOM + "f = fx.grad(g)", "g.defvjp(g.fwd, lambda v, t: (-v,))", "g"),
    (DICT + "f = lambda v: fx.grad(scale)(v, c)", "c['a'] = 2.0", "c['a']"),
    # Partials
    (DICT + "f = functools.partial(scale, c=c)", "c['a'] = 2.0", "c['a']: 1.0 -> 2.0"),
    ("c = [1]; f = functools.partial(lambda c, v: v * c[0], c)", "c[0] = 2", "c[0]"),
    ("f = functools.partial(lambda v, k=1: v * k)", "f.keywords['k'] = 2", "keywords): 0 -> 1"),
    ("f = functools.partial(lambda v, k: v * k, k=1)", "f.keywords['k'] = 2", "k: 1 -> 2"),
    ("w = np.ones(3); f = functools.partial(jnp.multiply, w)", "w[0] = 2", "a change"),
    ("w = np.ones(3); f = fx.tree_util.Partial(lambda w, v: w * v, w)", "w[0] = 2", "w"),
    # Containers
    ("c = {'a': 1}; f = lambda v: v * c.get('a')", "c = {'a': 2}", "c['a']: 1 -> 2"),
    ("c = {}; f = lambda v: v * c.get('a', 1)", "c['a'] = 2", "c['a']"),
    ("c = {}; f = lambda v: v * ('a' in c)", "c['a'] = 2", "c['a']"),
    ("c = {}; f = lambda v: v if c else -v", "c['a'] = 2", "c"),
    ("c = {'a': 1}; f = lambda v: v * sum(c.values())", "c['a'] = 2", "c['a']: 1 -> 2"),
    ("c = {'k': 1}; f = lambda v: (lambda k: v * k)(**c)", "c['k'] = 2", "c['k']"),
    ("c = {'a': 1, 'b': 2}; k = 'a'; f = lambda v: v * c[k]", "k = 'b'", "k"),
    ("c = {(0, 1): 1}; f = lambda v: v * c[0, 1]", "c[0, 1] = 2", "c[(0, 1)]"),
    ("c = {'a': 1, 'b': 1}\ndef f(v):\n k = 'a' if X.ndim else 'b'\n return v * c[k]", "c['a'] = 2", "c['a']"),
    ("c = [1, 1]\ndef f(v):\n i = 0\n while i < 2: v = v * c[i]; i += 1\n return v", "c[1] = 2", "c[1]"),
    ("c = {'a': 1}\ndef f(v):\n for i in (0, 1):\n  if i: v = v * d['a']\n  d = c\n return v", "c['a'] = 2", "c['a']"),
    ("c = {'a': 1}\ndef f(v):\n d = {}\n def g():\n  nonlocal d\n  d = c\n g()\n return v * d['a']", "c['a'] = 2", "c['a']"),
    ("c = {'a': {'b': [1]}}; get = lambda: c['a']; f = lambda v: v * get()['b'][0]", "c['a']['b'][0] = 2", "c['a']['b'][0]"),
    ("p = [X, X]; f = lambda v: v * sum(p)", "p[1] = -X", "p[1]"),
    ("p = [1.0]; f = lambda v: v * p[-1]", "p.append(2.0)", "p[-1]"),
    ("p = [1.0]; f = lambda v: v * len(p)", "p.append(2.0)", "len(p): 1 -> 2"),
    ("p = [1.0] * 5000; f = lambda v: v * jnp.array(p).sum()", "p[4321] = 2.0", "p[4321]"),
    ("p = [[1.0]] * 2; f = lambda v: v * jnp.array(p).sum()", "p[1] = [2.0]", "p[1]"),
    ("p = ([1],); f = lambda v: v * sum(map(sum, p))", "p[0][0] = 2", "p[0][0]"),
    ("p = [1]; p.append(p); f = lambda v: v * p[:][0]", "p[0] = 2", "p[0]"),
    ("s = {1}; f = lambda v: v * max(s)", "s.add(2)", "s"),
    ("q = collections.deque([1, 2]); f = lambda v: v * [*q][0]", "q.rotate()", "q"),
    ("c = collections.OrderedDict(a=1, b=2); f = lambda v: v * [*c.values()][0]", "c.move_to_end('a')", "c"),
    ("c = collections.Counter(); f = lambda v: v * c['a']", "c['a'] += 1", "c"),
    ("d = {'a': 1}; c = collections.ChainMap({}, d); f = lambda v: v * c['a']", "d['a'] = 2", "c"),
    ("d = {'a': 1}; c = types.MappingProxyType(d); f = lambda v: v * c['a']", "d['a'] = 2", "c"),
    ("os.environ['K_'] = '1'; f = lambda v: v * int(os.environ['K_'])", "os.environ['K_'] = '2'", "environ"),
    # Arrays that are written to
    ("w = np.ones(3); f = lambda v: v * w", "w[1] = 0", "a change to w"),
    ("w = np.ones(3); f = lambda v: v * w[1]", "w[1] = 0", "w[1]"),
    ("w = np.ones((3, 3)); f = lambda v: v * w[:, 1]", "w[2, 1] = 0", "w"),
    ("w = np.ones(6); u = w[::2]; f = lambda v: v * u", "w[2] = 0", "u"),
    ("w = np.ones(3); f = lambda v: v * w", "w.shape = (3, 1)", "w"),
    ("w = np.ones(3); u = np.broadcast_to(w, (2, 3)); f = lambda v: v * u", "w[2] = 0", "u"),
    ("w = np.ones(3, jnp.bfloat16); f = lambda v: v * w", "w[2] = 0", "w"),
    ("w = np.array([1, 2], object); f = lambda v: v * w.sum()", "w[0] = 5", "w"),
    ("w = np.ma.array([1.0, 2], mask=False); f = lambda v: v * w.sum()", "w[0] = np.ma.masked", "w"),
    ("p = {'w': [np.ones(3)]}; f = lambda v: v * fx.tree.leaves(p)[0]", "p['w'][0] *= 2", "p['w'][0]"),
    ("w = np.zeros(10**6); f = lambda v: v * w.sum()", "w[654_321] = 1", "w"),
    ("w = np.zeros((1000, 999)).T[1:]; f = lambda v: v * w.sum()", "w[7, 7] = 1", "w"),
    ("w = array.array('f', [1]); f = lambda v: v * jnp.asarray(w)", "w[0] = 2", "w"),
    # Objects
    ("c = types.SimpleNamespace(a=1); f = lambda v: v * c.a", "c.a = 2", "c.a: 1 -> 2"),
    ("c = argparse.Namespace(a=1); f = lambda v: v * sum(vars(c).values())", "c.a = 2", "c"),
    ("c = types.SimpleNamespace(); f = lambda v: v * getattr(c, 'a', 1)", "c.a = 2", "c"),
    ("c = types.SimpleNamespace(a=1); f = lambda v: v * getattr(c, 'A'.lower())", "c.a = 2", "c.a"),
    ("name = 'SIN'; f = lambda v: getattr(jnp, name.lower())(v)", "name = 'COS'", "name"),
    ("c = threading.local(); c.a = 1; f = lambda v: v * c.a", "c.a = 2", "c.a"),
    ("c = contextvars.ContextVar('c'); c.set(1); f = lambda v: v * c.get()", "c.set(2)", "c"),
    ("M = enum.Enum('M', 'A B'); m = M.A; f = lambda v: v if m is M.A else -v", "m = M.B", "m"),
    ("M = enum.Enum('M', 'A B'); m = M.A; f = lambda v: v * m.value", "m = M.B", "m"),
    ("C = dataclasses.make_dataclass('C', ['a'], slots=True); c = C(1); f = lambda v: v * c.a", "c.a = 2", "c.a"),
    ("C = dataclasses.make_dataclass('C', ['a'], slots=True); c = C(1); f = lambda v: v * dataclasses.astuple(c)[0]", "c.a = 2", "c"),
    ("class C(dict): __getattr__ = dict.__getitem__\nc = C(a=1); f = lambda v: v * c.a", "c['a'] = 2", "c['a']"),
    ("class C:\n d = {'a': 1}\n def __getattr__(s, k): return s.d[k]\nc = C(); f = lambda v: v * c.a", "C.d['a'] = 2", "['a']"),
    ("r = np.poly1d([1.0]); f = lambda v: v * r.deriv(0)(0)", "r.coeffs[0] = 2", "r"),
    ("class C: k = 1\nf = lambda v: v * sum(x for n, x in vars(C).items() if n < 'z' and n > 'a')", "C.k = 2", "C.k"),
    (MODEL + "f = m.scale", "m.rate = 3.0", "self.rate: 1.0 -> 3.0"),
    (MODEL + "f = m", "m.rate = 3.0", "self.rate"),
    (MODEL + "f = lambda v: m(v)", "Base.shift = 3.0", "m.shift"),
    (MODEL + "f = lambda v: m(v)", "Model.offset = lambda self: 2", "Model.offset"),
    (MODEL + "f = lambda v: m(v)", "m.offset = lambda: 2", "m.offset"),
    (MODEL + "f = lambda v: v * m.twice", "m.rate = 3.0", "m.rate"),
    (MODEL + "f = lambda v: m.static(v)", "lr = 3.0", "lr"),
    (MODEL + "f = lambda v: Model.shifted(v)", "Model.shift = 3.0", "Model.shift"),
    (MODEL + "f = lambda v: m.jitted(v)", "m.rate = 3.0", "m.rate"),
    (MODEL + "f = lambda v: Model()(v)", "Base.shift = 3.0", "Base.shift"),
    (MODEL + "f = lambda v: Model()(v)", "Model.shift = 3.0", "Model.shift"),
    (MODEL + "ms = [m]; f = lambda v: [m(v) for m in ms]", "m.rate = 3.0", "ms[0].rate: 1.0 -> 3.0"),
    (MODEL + "class Sub(Model):\n def scale(s, v): return super().scale(v)\nf = m = Sub()", "m.rate = 3.0", "rate"),
    (
        "class Link:\n def __init__(s, rest): s.k, s.rest = 1, rest\n"
        "last = first = Link(None)\nfor _ in range(3000): first = Link(first)\n"
        "def f(v):\n link = first\n while link.rest: link = link.rest\n return v * link.k",
        "last.k = 2",
        "1 -> 2",
    ),
    (MODEL + "kind = 'ale'; f = lambda v: getattr(m, f'sc{kind}')(v)", "Base.shift = 3.0", "Base.shift"),
    (MODEL + "ms = [m]; f = lambda v: [v * getattr(m, 'new', 1) for m in ms]", "Model.new = 2", "Model"),
    (MODEL + "ms = [m]; f = lambda v: [v * getattr(m, 'new', 1) for m in ms]", "m.new = 2", "ms[0]"),
    (MODEL + "ms = [m]; f = lambda v: [v * vars(m)['ra' + 'et'[::-1]] for m in ms]", "m.rate = 2", "rate"),
    (MODEL + "ms = [m]; f = lambda v: v * sum(map(operator.attrgetter('rate'), ms))", "m.rate = 2", "rate"),
    (MODEL + "f = lambda v: v * float('{0.rate}'.format(m))", "m.rate = 2", "m.rate"),
    (MODEL + "p = weakref.proxy(m); f = lambda v: v * p.rate", "m.rate = 2", "p.rate"),
    (MODEL + "f = lambda v: copy.copy(m)(v)", "m.rate = 2", "m.rate"),
    (MODEL + "ms = [m]; g = fx.jit(lambda m, v: m(v), static_argnums=0); g(m, X)\nf = lambda v: [g(m, v) for m in ms]", "m.rate = 2", "rate"),
    (NODE + "g = fx.jit(lambda n: n.twice); f = lambda v: v * g(n)", "n.w = 2.0", "n.w"),
    # Modules
    (MODULE + "f = lambda v: v * settings.a", "settings.a = 2.0", "settings.a"),
    (MODULE + "f = lambda v: v * [s.a for s in [settings]][0]", "settings.a = 2.0", "settings.a"),
    (MODULE + "sys.modules['settings_'] = settings\ndef f(v):\n from settings_ import a\n return v * a", "settings.a = 2.0", "settings_.a"),
    # What the function also changes
    ("c = {}\ndef f(v): return v * c.setdefault('a', 1)", "c['a'] = 2", "c['a']"),
    ("w = None\ndef f(v):\n global w\n if w is None: w = np.ones(3)\n return v * w", "w[0] = 2", "w"),
]  # fmt: skip

UNCHANGED = [
    ("lr = 0.1; f = lambda v: v * lr", "lr = float('0.1')"),
    ("lr = float('nan'); f = lambda v: v * lr", "lr = float('nan')"),
    ("v = 1; f = lambda v: v", "v = 2"),
    ("w = np.ones(3); f = lambda v: v * w", "w = np.ones(3)"),
    ("w = jnp.ones(3); f = lambda v: v * w.shape[0] * len(w)", "w = w + 1"),
    ("w = np.ones((2, 3)); f = lambda v: v * w[0] * w.ndim", "w[1] = 0"),
    ("r = fx.new_ref(1.0); f = lambda v: v * r[...]", "r[...] = 2.0"),
    ("log = logging.getLogger('a')\ndef f(v):\n log.debug('a')\n return v", "log.debug('b'); logging.getLogger('a.b')"),
    (MODULE + "f = lambda v: v * settings.a", "settings.b = 2.0"),
    ("class A(abc.ABC): k = 2\nf = lambda v: v * A().k", "isinstance(1, A), isinstance(A(), A)"),
    ("a = b = 1; f = lambda v: eval('v * a')", "b = 2"),
    ("class C: a = b = 1\ncs = [C()]; f = lambda v: [getattr(jnp, 'SIN'.lower())(v) * c.a for c in cs]", "C.b = 2"),
    # Other items of a dict
    (DICT + "f = lambda v: v * c['a']", "c = {'a': 1.0, 'b': 2}"),
    (DICT + "f = lambda v: v * c.get('a', 2) * c.get('z', 2) * ('a' in c)", "c['b'] = c['c'] = 2"),
    (DICT + "k = 'a'; f = lambda v: v * c[k]", "c['b'] = 2"),
    (DICT + "f = lambda v: scale(v, c) + scale(c=c, v=v)", "c['b'] = c['c'] = 2"),
    (DICT + "def f(v):\n d = c\n return [u * d['a'] for u in v]", "c['b'] = 2"),
    (DICT + "def f(v, c=c):\n if c is not None and c and isinstance(c, dict): v = v * c['a']\n return v", "c['c'] = 2"),
    (DICT + "def f(v):\n def g(d, k): return d[k]\n return v * g(c, 'a')", "c['b'] = 2"),
    (DICT + "get = lambda: c; f = lambda v: v * get()['a']", "c['b'] = 2"),
    (DICT + "f = functools.partial(scale, c=c)", "c['b'] = 2"),
    (DICT + "f = lambda v: fx.vmap(functools.partial(scale, c=c))(v)", "c['b'] = 2"),
    (DICT + "f = lambda v: fx.value_and_grad(scale, argnums=0)(v, c)", "c['b'] = 2"),
    (DICT + "g = fx.grad(scale); f = lambda v: g(v, c)", "c['b'] = 2"),
    (DICT + "f = lambda v: fx.vmap(fx.grad(scale), in_axes=(0, None))(v, c)", "c['b'] = 2"),
    (DICT + "g = fx.jit(scale); f = lambda v: g(v, c)", "c['b'] = 2"),
    (DICT + "f = lambda v: lax.scan(lambda s, u: (s + scale(u, c), s), 0.0, v)", "c['b'] = 2"),
    (DICT + "d = {'c': c, 'log': []}; f = lambda v: scale(v, d['c'])", "d['log'].append(1); c['b'] = 2"),
    ("c = collections.defaultdict(int, a=1); f = lambda v: v * c['a']", "c['b'] += 1"),
    ("M = enum.Enum('M', 'A B'); c = {M.A: 1, M.B: 1}; f = lambda v: v * c[M.A]", "c[M.B] = 2"),
    (DICT + "g = lambda c, *_: c['a']; f = lambda v: v * g(c, {'v': v}, f'{v.ndim}', sum(u for u in v))", "c['b'] = 2"),
    # Other fields, and methods that nothing calls
    (MODEL + "f = lambda v: m(v) * m.twice", "m.steps += 1; m.losses.append(1); m.new = epoch = 1"),
    (MODEL + "f = lambda v: fx.vmap(m.scale)(m.jitted(v))", "m.steps += 1"),
    (MODEL + "f = lambda v: Model()(v)", "epoch = 1"),
    (MODEL + "class Sub(Model):\n def scale(s, v): return super().scale(v)\nf = m = Sub()", "m.steps = 1"),
    # What the function only writes
    ("n = 0\ndef f(v):\n global n\n n += 1\n return v", "n = 0"),
    ("n = [0]\ndef f(v):\n n[0] += 1\n return v", "n[0] = 0"),
    ("log = []\ndef f(v):\n log.append(1)\n return v", "log.clear()"),
    ("n = collections.Counter()\ndef f(v):\n n['f'] += 1\n return v", "n['g'] = 1"),
    (MODEL + "def f(v):\n m.steps += 1\n m.last = 3\n return v", "m.steps = m.last = 0"),
    # Callbacks read their values when they run
    ("k = 1\ndef f(v):\n fx.debug.callback(lambda _: k, v)\n return v", "k = 2"),
    ("log = []\ndef f(v):\n fx.debug.callback(log.append, v)\n return v", "log.clear()"),
    ("log = []\ndef g(log, v): log += [v]\ndef f(v):\n fx.debug.callback(functools.partial(g, log), v)\n return v", "pass"),
    (MODEL + "f = lambda v: fx.pure_callback(m.scale, v, v)", "m.rate = 2.0"),
]  # fmt: skip

# The guards first cover too much here, and must narrow within a few traces.
NARROWED = [
    (MODEL + "f = lambda v, k=None: v * (m.steps if v.ndim > 1 else 1)", "m.steps += 1"),
    (MODEL + "def g(v, w=None):\n w = m.steps if w is None else w\n return v * w\nf = lambda v: g(v, v)", "m.steps += 1"),
    (MODEL + "ms = [m]; f = lambda v: [m(v) for m in ms]", "m.steps += 1; m.losses.append(1)"),
    (MODEL + "f = lambda v: (lambda *a: Model.scale(*a))(m, v)", "m.steps += 1"),
    (MODEL + "ms = [m]; f = lambda v: [fx.nn.relu(m.jitted(v)) for m in ms]", "m.steps += 1"),
    ("class A:\n def __init__(s): s.w = key\nkey = 1; xs = [A()]; f = lambda v: [v * x.w for x in xs]", "key += 1"),
    (DICT + "def f(v, d=None):\n if d is None: d = c\n return v * d['a']", "c['b'] += 1"),
    ("log = []; hooks = [lambda v: log.append(len(log))]; f = lambda v: [fx.debug.callback(h, v) for h in hooks] and v", "pass"),
]  # fmt: skip

# Each changes, while it is traced, something that it also reads.
WRITERS = [
    "n = 0\ndef f(v):\n global n\n n += 1\n return v + 0 * n",
    "log = []\ndef f(v):\n log.append(len(log))\n return v",
    "cache = {}\ndef f(v): return v * cache.setdefault(v.shape, 1)",
    "key = fx.random.key(0)\ndef f(v):\n global key\n with fx.ensure_compile_time_eval(): key = fx.random.split(key)[0]\n return v",
    "rng = np.random.default_rng(0); f = lambda v: v + 0 * rng.normal()",
    "class C:\n @functools.cached_property\n def k(s): return 2\nc = C(); f = lambda v: v * c.k",
]  # fmt: skip


def script(source):
    names = {"__name__": "script"}
    exec(PRELUDE, names)
    exec(compile(source, "script.py", "exec"), names)
    return names
