"""A payload codec such as a team may have had before toolbridge."""

import dataclasses

from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        return [
            type(p)(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads
        ]

    async def decode(self, payloads):
        return [type(p).FromString(p.data[::-1]) for p in payloads]


REVERSING = dataclasses.replace(pydantic_data_converter, payload_codec=Reversing())
