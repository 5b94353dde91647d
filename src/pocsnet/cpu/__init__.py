"""CPU descriptions, and the machine that turns an order of instructions into cycles."""

from pocsnet.cpu.description import Cpu
from pocsnet.cpu.names import shipped_names
from pocsnet.cpu.reader import alternatives_of, load_cpu

__all__ = ["Cpu", "alternatives_of", "load_cpu", "shipped_names"]
