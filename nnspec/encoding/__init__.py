"""Fitted encoders, as data that predicting and every exporter interpret."""
