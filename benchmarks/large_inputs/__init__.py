"""Do documents and long answers stay quick, and leave the app free for other people?"""
