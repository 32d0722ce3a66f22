"""Recall at 10: the share of a question's evidence that is among the first ten hits.

    python -m benchmarks.recall [--locomo FILE] [--beam CLONE] [--minilm]

It counts evidence that is found, not answers. Every memory has its default settings.
"""

import argparse
import asyncio
import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import mean

from benchmarks import memories, recall_data


async def recall(memory, people):
    shares = []
    for person in people:
        with tempfile.TemporaryDirectory() as folder:
            async with memory(Path(folder), person.chats) as ask:
                for question, evidence in person.questions:
                    shares.append(len(evidence.intersection(await ask(question))) / len(evidence))
    return 100 * mean(shares)


def contenders(with_model):
    yield "turnstate, keywords", memories.ours
    yield "ADK's SQLite memory", memories.adk
    yield "plain BM25", memories.bm25
    if with_model:
        from benchmarks import minilm

        vector = cache(lambda text: minilm.embed([text])[0])

        def embed(texts):
            return list(map(vector, texts))

        yield "turnstate, MiniLM", partial(memories.ours, embed=embed)
        yield "LangGraph's store, MiniLM", partial(memories.langgraph, embed=embed)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locomo", help=recall_data.locomo.__doc__)
    parser.add_argument("--beam", help=recall_data.beam.__doc__)
    parser.add_argument("--first", type=int, default=1, help="the first of BEAM's ten chats")
    parser.add_argument("--minilm", action="store_true", help="needs onnxruntime and tokenizers<1")
    options = parser.parse_args()
    sets = {}
    if options.locomo:
        sets["LoCoMo"] = list(recall_data.locomo(options.locomo))
    if options.beam:
        sets["BEAM"] = list(
            recall_data.beam(options.beam, range(options.first, options.first + 10))
        )
    if not sets:
        parser.error("pass --locomo or --beam")
    for title, memory in contenders(options.minilm):
        figures = [f"{name} {await recall(memory, people):4.1f}" for name, people in sets.items()]
        print(f"{title:28}", *figures, sep="  ", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
