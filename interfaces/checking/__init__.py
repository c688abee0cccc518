"""Lists each public interface, one promise a line, and compares it with its record."""
