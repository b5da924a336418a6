"""Measurements that span the whole product."""
