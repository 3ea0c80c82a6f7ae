import uuid

from django.contrib.postgres.fields import ArrayField
from django.db import models


class Customer(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.CharField(max_length=40, unique=True)
    name = models.TextField(db_index=True, db_comment="As on the parcel")
    profile = models.JSONField(default=dict)

    class Meta:
        db_table_comment = "Those who have ordered"


class Order(models.Model):
    # Viewmill refuses a foreign key that it would have to enforce.
    customer = models.ForeignKey(Customer, models.CASCADE, db_constraint=False)
    item = models.CharField(max_length=20)
    quantity = models.PositiveIntegerField(default=1)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    tags = ArrayField(models.TextField(), default=list)
    placed = models.DateTimeField(null=True)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["customer", "item"], name="one_of_each"),)
        indexes = (models.Index(fields=["placed"], name="by_time"),)
