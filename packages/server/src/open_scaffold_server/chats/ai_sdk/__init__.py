"""A chat's log in the terms of the Vercel AI SDK."""
