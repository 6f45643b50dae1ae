"""Fetching past chest radiographs from the PACS, to be analysed without sending any result."""
