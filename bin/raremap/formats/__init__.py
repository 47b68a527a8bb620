"""Readers and writers of file formats. This package contains no statistics."""
