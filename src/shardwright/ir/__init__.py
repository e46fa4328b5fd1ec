"""The program representation that every level shares. It knows no hardware and no mesh."""
