from functools import partial

from django.db import models, transaction
from llm import die_once


class Order(models.Model):
    key = models.CharField(max_length=32, unique=True, null=True)
    item = models.TextField()

    def save(self, **options):
        super().save(**options)
        if self.item.startswith("die"):
            transaction.on_commit(partial(die_once, self.item))
