"""Finding the commit that broke a session, or at which a patch stopped applying."""
