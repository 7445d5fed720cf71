"""The paper's modules with the switches of later papers. Users extend these classes."""
