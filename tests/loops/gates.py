"""What each kernel's main loop may cost, in instructions of one warp and one iteration."""

import re
from collections import Counter
from dataclasses import dataclass, field

import sass


@dataclass(frozen=True)
class Gate:
    architecture: int
    kernel: str  # its name, and then those words of its variant that matter
    most: int
    # How many of these the loop has. It has no other matrix product.
    counts: dict[str, int]
    registers: int = 255
    elsewhere: dict[str, int] = field(default_factory=dict)  # in the whole kernel

    def covers(self, kernel: str) -> bool:
        return {*self.kernel.split()} <= {*kernel.split()}


def mma_gemm(architecture: int, codes: str, product: str, most: int) -> Gate:
    return Gate(architecture, f"df_gemm {codes}", most, {product: 64, "LDSM": 16, "BAR": 1})


def batches(count: int) -> dict[str, int]:
    """Where ptxas serialises wgmma, each product has its own fence and wait."""
    return {"WARPGROUP.ARRIVE": count, "WARPGROUP.DEPBAR": count}


def hopper_gemm(columns: int, products: int) -> Gate:
    counts = {f"IGMMA.64x{columns}x32": products, **batches(1), "BAR": 0, "LDS": 0, "LDG": 0}
    return Gate(90, f"df_hopper_gemm COLS={columns}", 60, counts, 168, {"USETMAXREG": 2})


BF16, INT8 = "CODES=2", "CODES=3"
GATES = (
    mma_gemm(89, BF16, "HMMA", 130),
    mma_gemm(89, INT8, "IMMA", 130),
    mma_gemm(120, BF16, "HMMA", 175),
    mma_gemm(120, INT8, "IMMA", 175),
    Gate(89, "df_convolution", 150, {"HMMA": 64, "LDSM": 16, "BAR": 1}),
    Gate(89, "df_flash_attention", 580, {"HMMA": 128, "LDSM": 64}),
    Gate(89, "df_fast_attention SPARSE=0", 900, {"IMMA": 128}),
    Gate(89, "df_fast_attention SPARSE=1", 550, {"IMMA": 64}, 168),
    Gate(89, "df_fast_attention SPARSE=2", 550, {"IMMA": 64}, 168),
    hopper_gemm(256, 4),
    hopper_gemm(192, 8),
    Gate(90, "df_hopper_attention SPARSE=0", 500, {"IGMMA.64x128x32": 8, **batches(2)}, 168),
    Gate(90, "df_hopper_attention SPARSE=1", 500, {"IGMMA.64x128x32": 8, **batches(2)}, 168),
    Gate(90, "df_hopper_attention SPARSE=2", 500, {"IGMMA.64x128x32": 8, **batches(2)}, 168),
)


@dataclass(frozen=True)
class Finding:
    instructions: int
    registers: int
    problems: list[str]


def miscounted(code: list[sass.Instruction], wanted: dict[str, int], where: str) -> list[str]:
    found = Counter(name for instruction in code for name in wanted if instruction.is_a(name))
    return [
        f"{found[name]} {name} {where}, not {count}"
        for name, count in wanted.items()
        if found[name] != count
    ]


def register_count(listing: str, function: str) -> int:
    for attribute in listing.split("EIATTR_"):
        found = re.search(rf"index@\({function}\).*?\.word\s+(0x\w+)", attribute, re.DOTALL)
        if found and attribute.startswith("REGCOUNT"):
            return int(found[1], 16)
    raise ValueError(f"the listing does not give the registers of {function}")


def inspect(gate: Gate, listing: str) -> Finding:
    """`listing` is all that nvdisasm prints for the kernel."""
    code = sass.parse(listing)
    loop = sass.main_loop(code)
    registers = register_count(listing, gate.kernel.split()[0])
    problems = miscounted(loop, gate.counts, "in the loop")
    problems += miscounted(code, {"STL": 0, "LDL": 0, **gate.elsewhere}, "in the kernel")
    others = {i.opcode for i in loop if i.multiplies and not any(map(i.is_a, gate.counts))}
    problems += [f"{opcode} in the loop" for opcode in sorted(others)]
    if len(loop) > gate.most:
        problems.append(f"over {gate.most} instructions")
    if registers > gate.registers:
        problems.append(f"over {gate.registers} registers")
    return Finding(len(loop), registers, problems)
