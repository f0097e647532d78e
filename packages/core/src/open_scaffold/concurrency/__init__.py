"""Tools for tasks and the event loop, on asyncio and trio alike. The engine, the stores and MCP use them."""
