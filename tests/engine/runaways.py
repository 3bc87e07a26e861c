"""Templates that would run for ever or fill memory. As a program, prints how each ends under a 1 GiB cap."""

import json
import resource
import time

import chatplate

MANY = "{% for i in range(100000) %}"
FOREVER = MANY * 2 + "@" + "{% endfor %}" * 2
BIG = "{% set big = 'ab ' * 2000000 %}"
SHARED = "{% set ns = namespace(v=['x']) %}{% for i in range(60) %}{% set ns.v = [ns.v, ns.v] %}{% endfor %}"


def growing(start, step):
    return f"{{% set ns = namespace(v={start}) %}}{MANY}{{% set ns.v = {step} %}}{{% endfor %}}"


RUNAWAYS = [
    "{{ 'x' * 10**10 }}",
    "{{ [0] * 10**10 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{{ '%9999999999d' % 1 }}",
    "{{ '%*d' % (9999999999, 1) }}",
    "{{ '{:>9999999999}'.format(1) }}",
    "{{ '%9999999999s' | format(1) }}",
    "{{ 'x' | center(10**10) }}",
    "{{ 'x'.ljust(10**10) }}",
    "{{ 'x\\ny' | indent(10**10) }}",
    "{{ '\\t'.expandtabs(2**31 - 1) }}",
    "{{ [1] | tojson(indent=10**10) }}",
    "{{ [1] | batch(10**10, 0) | list }}",
    "{{ [1] | slice(10**10) | list }}",
    "{{ 1 | round(-10**9) }}",
    "{{ lipsum(10**9) }}",
    "{{ range(10**10) | list }}",
    "{{ strftime_now('%9999Y' * 500000) }}",
    "{{ ('x' * 100000).replace('x', 'y' * 100000) }}",
    "{{ ('x' * 100000) | replace('', 'y' * 100000) }}",
    "{{ ('x' * 100000).join('y' * 100000) }}",
    FOREVER.replace("@", ""),
    FOREVER.replace("@", "text"),
    FOREVER.replace("@", "{{ messages | tojson }}"),
    FOREVER.replace("@", "{% set x = messages | selectattr('role', 'eq', 'user') | list %}"),
    *(
        BIG + FOREVER.replace("@", f"{{% set x = {costly} %}}")
        for costly in (
            *("big.split(' ')", "big | upper", "big.title()", "big.replace('a', '')", "big | tojson"),
            *("'z' in big", "big | wordcount", "big | list", "big | sort", "big[::-1]", "big | safe"),
            *("big == big ~ ''", "[big] | tojson", "big.count('a')", "big | wordwrap(1)", "big | urlize"),
            *("big[1:]", "big in [big[:-1] ~ 'x']", "big < big[:-1] ~ 'x'", "big | reject('in', []) | list"),
        )
    ),
    growing("'x'", "ns.v + ns.v"),
    growing("'x'", "ns.v ~ ns.v"),
    growing("[1]", "ns.v + ns.v"),
    growing("2", "ns.v * ns.v"),
    growing("'\\\\'", "ns.v | tojson"),
    growing("[1]", "[ns.v]") + "{{ ns.v }}",
    growing("messages", "ns.v | select") + "{{ ns.v | list }}",
    *(SHARED + use for use in ("{{ ns.v }}", "{{ ns.v | tojson }}", "{{ ns.v == [ns.v[0], ns.v[1]] ~ '' }}")),
    SHARED + "{{ {'a': ns.v} | tojson }}",
    SHARED.replace("[ns.v, ns.v]", "{'a': ns.v, 'b': ns.v}") + "{{ ns.v | tojson }}",
    SHARED.replace("[ns.v, ns.v]", "dict(a=ns.v, b=ns.v)") + "{{ ns.v.copy() | tojson }}",
    "{% macro f(n) %}{{ f(n - 1, a=kwargs, b=kwargs) if n else kwargs | tojson }}{% endmacro %}{{ f(60) }}",
    BIG + growing("''", "ns.v ~ big[:1000]"),
    "{% set many = range(99999) | list %}{% for i in many %}{{ i | string in many }}{% endfor %}",
    "{% set d = dict.fromkeys(range(99999)) %}{% for a in d | items %}{% for b in d | items %}"
    "{% endfor %}{% endfor %}",
    "{% for m in messages %}" * 12 + "{{ m.content * 9999999 }}" + "{% endfor %}" * 12,
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(64) }}",
    "{% for x in [1] recursive %}{{ loop([1, 1]) }}{% endfor %}",
    "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "{% if 1 %}" * 5000 + "{% endif %}" * 5000,
    "{{ " + "9" * 100_000 + " }}",
    "{{ x }}" * 100_000,
    "x" * 5_000_000,
]


def ending(source):
    start = time.process_time()
    try:
        chatplate.Template(source).render([{"role": "user", "content": "Hi"}], fit=False)
        cause = "rendered"
    except chatplate.LimitError as error:
        cause = "out of memory" if "memory" in error.cause else "refused"
    except chatplate.Error as error:
        cause = error.cause
    return cause, time.process_time() - start


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    print(json.dumps([ending(source) for source in RUNAWAYS]))
