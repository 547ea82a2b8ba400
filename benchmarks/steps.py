"""CPU per agent step beside a bare relay, for each shape of traffic: `python -m benchmarks.steps`."""

import asyncio
import sys

import uvloop

from benchmarks.rig import coding_run, rig

AT_ONCE, ROUNDS = 16, 3
SHAPES = {
    "Chat Completions": ("chat", {}),
    "Responses": ("responses", {}),
    "Anthropic Messages": ("anthropic", {}),
    "Gemini": ("gemini", {}),
    "Anthropic, with a cache mark that moves": ("anthropic", {"shift": True}),
    "Chat, every result cut from 12 KB to 4 KB": ("chat", {"result_chars": 12_000, "cut": 4000}),
    "Chat, small results": ("chat", {"result_chars": 100, "opening_chars": 100}),
    "Chat, 2 MB prompts": ("chat", {"opening_chars": 2_000_000, "steps": 20}),
    "Chat, 400 steps": ("chat", {"steps": 400, "result_chars": 400}),
    "Chat, 400 steps, every result cut": ("chat", {"steps": 400, "result_chars": 600, "cut": 300}),
}


async def measure(bench, bare, api, cut=50_000, **shape):
    """Both get the same runs, in turns, so that the machine's moods touch them alike."""
    async with bench.loop_guard(cut) as ours:
        await bench.play(ours, api, coding_run(api, **shape | {"steps": 3}))
        await asyncio.sleep(2)
        before, sizes = [bare.cpu_s(), ours.cpu_s()], []
        for _ in range(ROUNDS):
            runs = [list(coding_run(api, **shape)) for _ in range(AT_ONCE)]
            sizes += [len(request) for run in runs for request, _ in run]
            for gateway in (bare, ours):
                await asyncio.gather(*(bench.play(gateway, api, run) for run in runs))
        await asyncio.sleep(1.5)
        spent = [
            (g.cpu_s() - start) * 1000 / len(sizes) for g, start in zip((bare, ours), before, strict=True)
        ]
    return sum(sizes) / len(sizes) / 1000, *spent


async def main(words):
    async with rig() as bench, bench.bare_relay() as bare:
        print("| Traffic | Mean request | Bare relay | loop-guard | Ratio |\n|---|---|---|---|---|")
        for name, (api, shape) in SHAPES.items():
            if all(word in name for word in words):
                size, base, ours = await measure(bench, bare, api, **shape)
                print(
                    f"| {name} | {size:,.0f} KB | {base:.2f} ms | {ours:.2f} ms | {ours / base:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
